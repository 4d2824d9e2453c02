"""Fits calibrations from tensors and labels, in memory that does not grow with the frames."""
