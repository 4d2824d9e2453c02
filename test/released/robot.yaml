version: 1
classes: [floor, obstacle]
cameras:
  front:
    encoding: bgr8
    bits: 12
    topic: /front/image_raw/compressed
    modality: rgb
    camera_info: /front/info
    rectified: true
    lens:
      fov_deg: 70.0
      distortion: [-0.1, 0.02]
    simulate:
      size: [160, 120]
      rate_hz: 9.0
      lens: {fov_deg: 60.0}
  depth: {depth_unit_m: 0.00025, topic: /depth/image, aligned_with: front, stamps: arrival, delay_s: 0.05}
  thermal:
    crop: {bottom: 2}
    topic: /thermal/image
    mount:
      parent: front
      xyz_m: [0.1, 0.0, 0.0]
      rpy_deg: [1.0, -2.0, 0.5]
    time_offset_s: -0.02
experts:
  colour:
    model: rgb
    cameras: [front]
    classes:
      floor: [floor]
      obstacle: [wall, chair]
    device: cpu
    precision: full
    threads: 2
    tolerate: [frozen]
  depth:
    model: depth
    classes:
      floor: [floor]
      obstacle: [wall, chair]
fusion:
  method: bayes
  device: cpu
  gpu_kernel: triton
  sync: deadline
  reference: depth
  max_wait_s: 0.3
  max_skew_s: 0.04
  max_age_s: 0.4
  plane_distance_m: 4.0
  heartbeat_timeout_s: 1.5
  trust_uncalibrated: [colour]
  min_confidence: 0.25
  ground_plane: {height_m: 0.8, pitch_deg: 12.0, roll_deg: -1.0, range_m: 6.0}
