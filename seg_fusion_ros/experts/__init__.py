"""An expert's card, pipeline and wire formats. Nothing here knows of ROS."""
