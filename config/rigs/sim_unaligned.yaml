# The simulator's cameras as on a real robot: 10 cm apart, with their own lenses and rates.
version: 1
cameras:
  rgb:
    topic: camera/camera/color/image_raw
    simulate: {lens: {fov_deg: 63.4, distortion: [-0.08, 0.02]}}
  depth:
    topic: camera/camera/depth/image_rect_raw
    mount: {parent: rgb, xyz_m: [-0.1, 0, 0]}
    simulate: {lens: {fov_deg: 68}}
  thermal:
    topic: thermal/image_raw
    mount: {parent: rgb, xyz_m: [0.1, 0, 0], rpy_deg: [1, -2, 0.5]}
    simulate: {size: [160, 120], rate_hz: 9, lens: {fov_deg: 48, distortion: [-0.25, 0.08]}}
experts:
  rgb: {model: sim_rgb}
  depth: {model: sim_depth}
  thermal: {model: sim_thermal}
fusion:
  reference: rgb
