# The built-in simulator's three cameras.
version: 1
cameras:
  rgb: {topic: camera/camera/color/image_raw}
  depth: {topic: camera/camera/aligned_depth_to_color/image_raw}
  thermal: {topic: thermal/image_raw}
experts:
  rgb: {model: sim_rgb}
  depth: {model: sim_depth}
  thermal: {model: sim_thermal}
fusion:
  reference: rgb
