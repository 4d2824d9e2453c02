"""An evaluation as JSON and as a page."""
