version: 1
inputs:
- width: 256
  height: 192
  crop: {left: 0.0, top: 0.0, right: 0.0, bottom: 0.0}
  modality: thermal
  tail_percent: 0.5
classes:
- name: unlabelled
  color: [0, 0, 0]
- name: car
  color: [20, 30, 150]
- name: person
  color: [200, 175, 255]
- name: bike
  color: [255, 230, 0]
- name: curve
  color: [30, 180, 50]
- name: car_stop
  color: [255, 130, 0]
- name: guardrail
  color: [255, 40, 210]
- name: color_cone
  color: [0, 240, 240]
- name: bump
  color: [135, 10, 150]
weights: {file: model.onnx, sha256: 23948227ba218a843de3290528cec797c24085df03709602e993a64d54998742, output: logits}
provenance: {network: light, backbone: mobilenetv3_large_100.ra_in1k, dataset: mfnet, credit: 'MFNet (Ha, Watanabe, Karasawa, Ushiku and Harada, IROS 2017). Check the data set''s terms before you use these
    weights.', command: seg-fusion train mfnet --modality thermal --network light --backbone mobilenetv3_large_100.ra_in1k --size 256x192 --steps 2000 --seed 0 --out street_thermal}
calibration:
  weights_sha256: 23948227ba218a843de3290528cec797c24085df03709602e993a64d54998742
  source: mfnet/val
  frames: 40
  confusion:
  - [11160775, 58516, 56023, 47782, 23033, 26882, 7300, 17968, 1627]
  - [119661, 299497, 2943, 16391, 567, 300, 2200, 2505, 2179]
  - [13562, 650, 90116, 475, 0, 211, 0, 87, 0]
  - [34719, 19, 6442, 109521, 0, 173, 0, 188, 0]
  - [26233, 196, 110, 3, 22465, 790, 0, 30, 56]
  - [30274, 1799, 177, 0, 217, 43983, 0, 0, 0]
  - [308, 0, 0, 0, 0, 0, 0, 0, 0]
  - [18660, 423, 689, 128, 18, 561, 0, 11122, 0]
  - [14508, 0, 0, 0, 0, 0, 0, 0, 12938]
  dirichlet:
    beta: 0.1
    delta: 0.03
    alpha:
    - [6.28911, 0.124046, 0.120739, 0.128047, 0.113282, 0.131032, 0.102656, 0.127347, 0.126192]
    - [0.415125, 1.71788, 0.158971, 0.15478, 0.132795, 0.164611, 0.137311, 0.138033, 0.131476]
    - [0.652586, 0.208737, 12.6223, 0.311642, 0.171041, 0.19812, 0.110708, 0.173844, 0.161644]
    - [0.351274, 0.144561, 0.167203, 1.77124, 0.106901, 0.149262, 0.106605, 0.153254, 0.10786]
    - [0.866956, 0.120495, 0.110487, 0.107972, 0.788635, 0.161787, 0.120494, 0.143098, 0.186105]
    - [0.580271, 0.152425, 0.144265, 0.126378, 0.151593, 1.39833, 0.121827, 0.209256, 0.137237]
    - [4.58606, 0.162359, 0.192969, 0.175711, 0.134567, 0.23599, 0.11234, 0.204137, 0.121425]
    - [1.31876, 0.162229, 0.187897, 0.246941, 0.141938, 0.295067, 0.124956, 0.877751, 0.141648]
    - [0.637729, 0.0951095, 0.119688, 0.112818, 0.12553, 0.111979, 0.108799, 0.113587, 0.652683]
  pool:
    weights:
    - [0.6326, 0.5377, 0.8709, 0.6072, 0.6004, 0.6816, 0.6613, 0.685, 0.6754]
    bias: [-0.4119, 0.2505, -0.0592, -0.0728, 0.0823, 0.0786, 0.0, 0.0662, 0.0663]
  confidence:
    pooled:
      temperature: 1.0213
      bias: [1.0577, 0.3865, -0.3276, -0.28, -0.2139, -0.1587, 0.0, -0.278, -0.1859]
    average:
      temperature: 1.5828
      bias: [0.7056, 0.8779, -0.5748, -0.246, -0.0589, -0.1841, 0.0, -0.3329, -0.1867]
    bayes:
      temperature: 1.0453
      bias: [0.2428, -0.0023, 0.029, 0.0387, -0.1381, -0.1284, 0.0, -0.0274, -0.0142]
    dirichlet:
      temperature: 4.2836
      bias: [2.3981, 0.7689, 0.7744, 0.0045, -0.9954, -0.4648, 0.0, -1.1409, -1.345]
  picture_limits:
  - {min_contrast: 1.0, max_saturated: 0.9, max_noise: 2.0, min_sharpness: 0.07}
  fingerprints: [158a541293b3, 2284ca4b4644, 384112803a8b, 3b52c35b99b2, 48eab20bed24, 4f590b58d66a, 50121fecbf48, 504f16b376df, 6305779f3930, 634722bef1bf, 661c0ae6b09a, 6e53d49da979, 71f4c2b87305, 74198d6df084,
    76a998ceb3f9, 7d5bc9a26417, 81d789c79243, 820a65574b4d, 8443399adebb, 897cb7121918, 8c11515af9eb, a07aefbf7fe1, a4248dbbaa7c, a80989171912, a90cbf5c95bb, b093893b10b0, b0e2068ff0a0, b7285ec7ca86, ba06ef793b68,
    ba89cd3df7b5, c164839517d0, d0bd819b7d0e, dfc606a5ccc9, efff3f1fbb8d, f32d1dada87e, f3e814453a34, f7fed65f9bc0, fae961c2cec4, fb5dceaea409, fc7182a8527b]
