"""Fusion methods, kernels and the engine. Nothing here knows of ROS."""
