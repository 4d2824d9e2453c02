"""Camera pictures: decoding, resizing and drawing."""
