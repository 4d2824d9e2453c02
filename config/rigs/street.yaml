# Aligned RGB and thermal cameras on a street: the 9 classes of MFNet.
version: 1
cameras:
  rgb: {topic: /camera/camera/color/image_raw}
  thermal: {topic: /thermal/image_raw}
experts:
  rgb: {model: street_rgb}
  thermal: {model: street_thermal}
fusion:
  reference: rgb
