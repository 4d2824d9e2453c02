"""Examines cameras and a rig, live or in a bag, and names a fix for each problem."""
