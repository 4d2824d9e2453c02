# RGB and thermal on a street: the 9 classes of MFNet.
# If the two cameras' images are not aligned, see docs/cameras.md.
version: 1
cameras:
  rgb: {topic: camera/camera/color/image_raw}
  thermal: {topic: thermal/image_raw}
experts:
  rgb: {model: street_rgb}
  thermal: {model: street_thermal}
fusion:
  reference: rgb
