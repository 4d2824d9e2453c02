"""Examines cameras and a rig, live or in a bag, and names a cure for each problem."""
