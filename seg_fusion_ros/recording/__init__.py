"""Reads a bag or a split, as an index and then as frames."""
