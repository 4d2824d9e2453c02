cameras:
  rgb:
    topic: /rgb/image
  depth:
    topic: /depth/image
experts:
  rgb:
    model: rgb
  depth:
    model: depth
fusion:
  device: cpu
