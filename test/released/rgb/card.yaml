version: 1
inputs:
- width: 32
  height: 24
  crop: {left: 0.0, top: 0.0, right: 0.0, bottom: 0.0}
  layout: nchw
  modality: rgb
  order: rgb
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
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
  - [1600, 1376, 96]
  - [1216, 3632, 1264]
  - [0, 976, 2064]
  dirichlet:
    beta: 0.0
    delta: 0.3
    alpha:
    - [0.385527, 0.378629, 0.121613]
    - [0.214938, 0.499368, 0.226727]
    - [0.0928854, 0.264389, 0.481779]
  pool:
    weights:
    - [0.1762, 0.4052, 0.4561]
    bias: [-0.1386, 0.156, -0.0174]
  confidence:
    pooled:
      temperature: 0.97833
      bias: [-0.1758, 0.2234, -0.0476]
    average:
      temperature: 3.4057
      bias: [0.0081, 0.2538, -0.2619]
    bayes:
      temperature: 0.96781
      bias: [0.016, 0.0169, -0.0329]
    dirichlet:
      temperature: 1.0019
      bias: [0.0391, 0.0618, -0.101]
  picture_limits:
  - {min_contrast: 1.0, max_saturated: 0.9, max_noise: 2.0, min_sharpness: 0.07}
  fingerprints: [1cc11dc2b304, 83044d7763e4, d001cf3c8eaa, dfd9c7a9db89]
