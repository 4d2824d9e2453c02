# RGB and thermal on a street: the 9 classes of MFNet. For cameras apart, see seg-fusion align.
version: 1
cameras:
  rgb: {topic: camera/camera/color/image_raw}
  thermal: {topic: thermal/image_raw}
experts:
  rgb: {model: street_rgb}
  thermal: {model: street_thermal}
fusion:
  reference: rgb
