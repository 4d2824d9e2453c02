"""Camera images: decoding, geometry, health and drawing."""
