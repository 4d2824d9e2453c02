version: 1
source: mfnet/val
frames: 40
classes: [unlabelled, car, person, bike, curve, car_stop, guardrail, color_cone, bump]
weights_sha256: {rgb: a3a292fa220ba2377afcc8dfd763c7ed3310fa05a179f7432f97de49b7a9a7ff, thermal: 23948227ba218a843de3290528cec797c24085df03709602e993a64d54998742}
subsets:
- experts: [rgb]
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
  auto:
    method: average
    experts: [rgb]
  cross_validated_miou: {pooled: 47.7, rgb alone: 47.9, bayes: 34.9, dirichlet: 44.0}
- experts: [thermal]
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
  auto:
    method: average
    experts: [thermal]
  cross_validated_miou: {pooled: 44.0, thermal alone: 44.6, bayes: 32.9, dirichlet: 40.2}
- experts: [rgb, thermal]
  pool:
    weights:
    - [0.5381, 0.6158, 0.3038, 0.5745, 0.3011, 0.372, 0.4609, 0.5491, 0.4332]
    - [0.4768, 0.1325, 0.6104, 0.1662, 0.295, 0.3104, 0.2977, 0.1648, 0.2258]
    bias: [-0.4541, 0.0928, -0.008, 0.0026, 0.0403, 0.1291, 0.0, 0.0657, 0.1315]
  confidence:
    pooled:
      temperature: 0.98632
      bias: [0.768, 0.422, -0.2949, -0.2088, -0.4046, -0.0383, 0.0, -0.2493, 0.0059]
    average:
      temperature: 1.0014
      bias: [0.2836, 0.4651, -0.4794, -0.3294, -0.0478, 0.0416, 0.0, -0.1534, 0.2197]
    bayes:
      temperature: 1.574
      bias: [0.8259, 0.5634, -0.1603, -0.1615, -0.3876, -0.2624, 0.0, -0.1946, -0.2228]
    dirichlet:
      temperature: 42.758
      bias: [0.5537, 1.1136, 0.1706, 0.1694, -1.665, -0.1801, 0.0, 0.4883, -0.6504]
  auto:
    method: pooled
    experts: [rgb, thermal]
  cross_validated_miou: {pooled: 52.9, average: 51.1, bayes: 41.9, dirichlet: 46.1, rgb alone: 47.9, thermal alone: 44.6}
fingerprints: [0a3850106ba5, 0ccdba0e6acf, 0edeed707179, 1524d1a9496f, 1b8036f56084, 20c917b81300, 2a2d1704e394, 2fe3388dbcb7, 3020b522423a, 341492d07386, 41889270a328, 5a7620855c58, 5b5be14e803a, 6bbb5541a54d,
  72802ebca711, 7bd98929fedf, 7c3fc92f6f1f, 7fb862745689, 80e14dc4a3cc, 8b3ee139c7c5, 8bfbc08cfe85, 90a0874d2aff, 96c04745596a, 983d37554e4b, b0f4f45f7252, b16547fc38c7, b90c29c808cd, bf8482769be0, c30c943a83eb,
  c6c07a4f8856, cbe0e407f6fc, cec7d381e043, cf857088c605, d1769fb090d9, d79b8e36dd2b, d90c41d873d3, e03391eb586b, e9979420f224, f1a5602947f8, f1f3a63e7715]
