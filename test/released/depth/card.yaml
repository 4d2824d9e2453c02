version: 1
inputs:
- width: 32
  height: 24
  crop: {left: 0.0, top: 0.0, right: 0.0, bottom: 0.0}
  layout: nchw
  modality: depth
  min_m: 0.1
  max_m: 65.0
  typical_m: 3.0
  focal_ratio: 0.81
  abstain: true
classes:
- name: floor
  color: [255, 25, 25]
- name: wall
  color: [121, 156, 242]
- name: chair
  color: [100, 166, 8]
weights: {file: model.onnx, sha256: 986b598beb165d6b35c988c63b2a042ef91e8b0dc12acc3e9e6e10c8eea421d5, output: logits, layout: nchw, shrink: 1}
provenance: {}
calibration:
  weights_sha256: 986b598beb165d6b35c988c63b2a042ef91e8b0dc12acc3e9e6e10c8eea421d5
  source: rooms/val
  frames: 4
  confusion:
  - [2176, 736, 160]
  - [1472, 3072, 1568]
  - [192, 896, 1952]
  dirichlet:
    beta: 0.01
    delta: 0.3
    alpha:
    - [0.398512, 0.234806, 0.0951488]
    - [0.187086, 0.391724, 0.200604]
    - [0.0921558, 0.203055, 0.335277]
  pool:
    weights:
    - [0.1961, 0.2581, 0.295]
    bias: [-0.1199, 0.1671, -0.0472]
  confidence:
    pooled:
      temperature: 1.0828
      bias: [-0.1689, 0.2368, -0.0679]
    average:
      temperature: 4.0497
      bias: [-0.1556, 0.3602, -0.2046]
    bayes:
      temperature: 0.96788
      bias: [-0.0054, 0.0164, -0.0109]
    dirichlet:
      temperature: 1.1244
      bias: [-0.0332, 0.1011, -0.0678]
  picture_limits:
  - {min_contrast: 1.0, max_saturated: 0.9, max_noise: 2.0, min_sharpness: 0.07}
  fingerprints: [0e302a8304ac, 1854096cd0a3, 787616c61da6, 8eb83e2b7ab4]
