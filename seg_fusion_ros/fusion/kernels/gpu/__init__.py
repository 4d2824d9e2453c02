"""Fusion on CUDA."""
