version: 1
inputs:
- width: 256
  height: 192
  crop: {left: 0.0, top: 0.0, right: 0.0, bottom: 0.0}
  modality: rgb
  order: rgb
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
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
weights: {file: model.onnx, sha256: a3a292fa220ba2377afcc8dfd763c7ed3310fa05a179f7432f97de49b7a9a7ff, output: logits}
provenance: {network: light, backbone: mobilenetv3_large_100.ra_in1k, dataset: mfnet, credit: 'MFNet (Ha, Watanabe, Karasawa, Ushiku and Harada, IROS 2017). Check the data set''s terms before you use these
    weights.', command: seg-fusion train mfnet --modality rgb --network light --backbone mobilenetv3_large_100.ra_in1k --size 256x192 --steps 2000 --seed 0 --out street_rgb}
calibration:
  weights_sha256: a3a292fa220ba2377afcc8dfd763c7ed3310fa05a179f7432f97de49b7a9a7ff
  source: mfnet/val
  frames: 40
  confusion:
  - [11197338, 40973, 57440, 42459, 22655, 21136, 1400, 15216, 1289]
  - [26564, 413086, 1895, 0, 494, 686, 800, 2318, 400]
  - [48613, 794, 50151, 4079, 70, 693, 0, 701, 0]
  - [12738, 99, 8665, 129459, 0, 101, 0, 0, 0]
  - [20382, 1133, 460, 3, 26756, 1051, 0, 98, 0]
  - [33593, 373, 1630, 0, 425, 40074, 0, 355, 0]
  - [224, 0, 0, 0, 0, 84, 0, 0, 0]
  - [9913, 1242, 559, 0, 0, 775, 0, 19112, 0]
  - [17435, 0, 0, 0, 0, 0, 0, 0, 10011]
  dirichlet:
    beta: 0.3
    delta: 0.03
    alpha:
    - [19.2667, 0.0990929, 0.128929, 0.112391, 0.111916, 0.115378, 0.102615, 0.10986, 0.117301]
    - [0.34802, 48.978, 0.297449, 0.26934, 0.194295, 0.243128, 0.182759, 0.313414, 0.208095]
    - [3.20413, 0.407264, 22.5734, 0.780162, 0.160681, 0.3007, 0.141289, 0.322587, 0.131111]
    - [0.333213, 0.26455, 0.749289, 44.3378, 0.162993, 0.179431, 0.167183, 0.141069, 0.1257]
    - [0.889826, 0.179695, 0.162415, 0.15127, 11.9823, 0.171613, 0.116316, 0.171899, 0.205706]
    - [1.46815, 0.291177, 0.886276, 0.207541, 0.203108, 22.9443, 0.204921, 0.454985, 0.183697]
    - [12.6338, 1.64521, 1.7973, 1.66874, 2.0369, 28.459, 1.20671, 1.17542, 0.815966]
    - [1.8151, 0.463356, 1.40527, 0.323617, 0.23327, 0.975615, 0.140648, 33.0574, 0.287368]
    - [5.08251, 0.239742, 0.216515, 0.210342, 0.346596, 0.171276, 0.177018, 0.18439, 16.26]
  pool:
    weights:
    - [0.646, 0.7339, 0.7081, 0.7187, 0.5534, 0.6078, 0.6604, 0.6881, 0.6271]
    bias: [-0.4284, 0.1125, -0.0243, -0.0136, 0.0203, 0.1189, 0.0, 0.0673, 0.1473]
  confidence:
    pooled:
      temperature: 0.98732
      bias: [0.9241, 0.2588, -0.2895, -0.2938, -0.3975, -0.0353, 0.0, -0.2084, 0.0416]
    average:
      temperature: 1.5074
      bias: [0.5925, 0.1933, -0.3833, -0.3614, -0.1477, 0.1157, 0.0, -0.2075, 0.1983]
    bayes:
      temperature: 1.0415
      bias: [0.0425, 0.1599, -0.1078, -0.0096, -0.133, -0.1011, 0.0, 0.0943, 0.0552]
    dirichlet:
      temperature: 37.979
      bias: [0.6515, 0.9655, -0.3835, 0.2031, -1.5598, -0.0403, 0.0, 0.6155, -0.452]
  picture_limits:
  - {min_contrast: 1.0, max_saturated: 0.9, max_noise: 2.0, min_sharpness: 0.07}
  fingerprints: [0a3850106ba5, 0ccdba0e6acf, 0edeed707179, 1524d1a9496f, 1b8036f56084, 20c917b81300, 2a2d1704e394, 2fe3388dbcb7, 3020b522423a, 341492d07386, 41889270a328, 5a7620855c58, 5b5be14e803a, 6bbb5541a54d,
    72802ebca711, 7bd98929fedf, 7c3fc92f6f1f, 7fb862745689, 80e14dc4a3cc, 8b3ee139c7c5, 8bfbc08cfe85, 90a0874d2aff, 96c04745596a, 983d37554e4b, b0f4f45f7252, b16547fc38c7, b90c29c808cd, bf8482769be0, c30c943a83eb,
    c6c07a4f8856, cbe0e407f6fc, cec7d381e043, cf857088c605, d1769fb090d9, d79b8e36dd2b, d90c41d873d3, e03391eb586b, e9979420f224, f1a5602947f8, f1f3a63e7715]
