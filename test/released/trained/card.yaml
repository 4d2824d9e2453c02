version: 1
inputs:
- width: 64
  height: 48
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
weights: {file: model.onnx, sha256: ba253927c604c9d8fc10fd41fb3833ad5d4752af0779894ca27735373dcd2032, output: logits, layout: nchw, shrink: 1}
provenance:
  network: light
  backbone: test_resnet
  dataset: rooms
  frames: 4
  command: seg-fusion train rooms --modality rgb --network light --set validations=2 --set augmentation.noise=0.1 --steps 8 --batch 2 --size 64x48 --seed 3 --backbone test_resnet --no-pretrained --out student
  fingerprints: [73df8f4cd9ba, e0f82be4029e, e177caeaa7b4, e5abcfea2951]
calibration:
  weights_sha256: ba253927c604c9d8fc10fd41fb3833ad5d4752af0779894ca27735373dcd2032
  source: rooms/val
  frames: 4
  confusion:
  - [0, 3072, 0]
  - [0, 6112, 0]
  - [0, 3040, 0]
  dirichlet:
    beta: 0.0
    delta: 10.0
    alpha:
    - [0.162573, 0.167966, 0.164703]
    - [0.162573, 0.167966, 0.164703]
    - [0.162573, 0.167966, 0.164703]
  pool:
    weights:
    - [1.0927, 1.0361, 1.1468]
    bias: [-0.0036, 0.0556, -0.0521]
  confidence:
    pooled:
      temperature: 0.63519
      bias: [0.0297, 0.0058, -0.0355]
    average:
      temperature: 0.43059
      bias: [0.1036, 0.0712, -0.1749]
    bayes:
      temperature: 1.0018
      bias: [-0.0016, 0.0032, -0.0017]
    dirichlet:
      temperature: 0.99204
      bias: [-0.0016, 0.0032, -0.0017]
  picture_limits:
  - {min_contrast: 1.0, max_saturated: 0.9, max_noise: 2.0, min_sharpness: 0.07}
  fingerprints: [1cc11dc2b304, 83044d7763e4, d001cf3c8eaa, dfd9c7a9db89]
