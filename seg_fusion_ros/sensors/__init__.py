"""Camera pictures: decoding, geometry, health and drawing."""
