"""The demo: the real nodes on a simulated drive or a data set, with cameras that fail."""
