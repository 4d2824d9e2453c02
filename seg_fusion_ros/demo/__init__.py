"""The demo: a scripted story over the real nodes."""
