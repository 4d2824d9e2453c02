"""Runs of experts over labelled frames."""
