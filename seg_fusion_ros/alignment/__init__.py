"""Finds the lens and mount of an uncalibrated camera from points that both cameras see."""
