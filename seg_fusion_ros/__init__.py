"""Calibrated fusion of semantic segmentation from RGB, depth and thermal cameras."""
