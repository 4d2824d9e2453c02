# An RGB-D camera in rooms: the 13 classes of NYUv2.
version: 1
cameras:
  rgb: {topic: camera/camera/color/image_raw}
  depth: {topic: camera/camera/aligned_depth_to_color/image_raw}
experts:
  rgb: {model: indoor_rgb}
  depth: {model: indoor_depth}
fusion:
  reference: rgb
