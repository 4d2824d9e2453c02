"""Fits the statistics that fusion uses, and a camera's mount."""
