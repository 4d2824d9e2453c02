"""Runs of a rig over a recording, without ROS: calibration, replay and the report."""
