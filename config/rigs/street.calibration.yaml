version: 1
source: mfnet/val
frames: 40
classes: [unlabelled, car, person, bike, curve, car_stop, guardrail, color_cone, bump]
weights_sha256: {rgb: a3a292fa220ba2377afcc8dfd763c7ed3310fa05a179f7432f97de49b7a9a7ff, thermal: 23948227ba218a843de3290528cec797c24085df03709602e993a64d54998742}
subsets:
- experts: [rgb]
  pool:
    weights:
    - [0.6461, 0.7436, 0.7144, 0.7267, 0.5567, 0.6124, 0.6878, 0.6957, 0.6329]
    bias: [-0.45, 0.1238, -0.0256, -0.0122, 0.0228, 0.1224, 0.0, 0.0751, 0.1626]
  confidence:
    pooled:
      temperature: 0.97889
      bias: [0.9616, 0.2839, -0.2789, -0.2923, -0.3835, -0.0399, 0.0, -0.1836, 0.0845]
    average:
      temperature: 1.4689
      bias: [0.5976, 0.2088, -0.3583, -0.35, -0.1285, 0.15, 0.0, -0.1819, 0.2421]
    bayes:
      temperature: 1.0341
      bias: [0.0456, 0.2005, -0.0687, 0.0098, -0.0955, -0.0599, 0.0, 0.138, 0.0993]
    dirichlet:
      temperature: 37.287
      bias: [0.6568, 0.9535, -0.3402, 0.1892, -1.5056, 0.0658, 0.0, 0.6558, -0.3605]
  auto:
    method: average
    experts: [rgb]
  cross_validated_miou: {pooled: 47.8, rgb alone: 48.0, bayes: 34.9, dirichlet: 44.0}
- experts: [thermal]
  pool:
    weights:
    - [0.6304, 0.5418, 0.8888, 0.6088, 0.6033, 0.6856, 0.6934, 0.6894, 0.6795]
    bias: [-0.4175, 0.2809, -0.0557, -0.0698, 0.0934, 0.0925, 0.0, 0.077, 0.0779]
  confidence:
    pooled:
      temperature: 1.019
      bias: [1.1281, 0.4341, -0.2693, -0.2371, -0.1741, -0.1083, 0.0, -0.2282, -0.11]
    average:
      temperature: 1.5545
      bias: [0.7674, 0.9713, -0.5301, -0.1874, -0.0025, -0.115, 0.0, -0.2719, -0.1242]
    bayes:
      temperature: 1.0441
      bias: [0.2767, 0.0589, 0.0711, 0.0932, -0.0831, -0.0684, 0.0, 0.0276, 0.0385]
    dirichlet:
      temperature: 4.0967
      bias: [3.0441, 1.3692, 1.0724, 0.5274, -0.4873, 0.0513, 0.0, -0.661, -0.8767]
  auto:
    method: average
    experts: [thermal]
  cross_validated_miou: {pooled: 44.1, thermal alone: 44.6, bayes: 32.9, dirichlet: 40.2}
- experts: [rgb, thermal]
  pool:
    weights:
    - [0.5355, 0.6266, 0.3037, 0.5838, 0.3046, 0.3738, 0.4727, 0.5619, 0.4429]
    - [0.4727, 0.1293, 0.6184, 0.162, 0.2936, 0.3132, 0.2863, 0.1562, 0.2191]
    bias: [-0.4829, 0.0992, -0.0089, 0.0015, 0.042, 0.1368, 0.0, 0.0691, 0.1419]
  confidence:
    pooled:
      temperature: 0.97571
      bias: [0.7987, 0.4499, -0.3051, -0.2368, -0.3959, -0.0354, 0.0, -0.2379, 0.031]
    average:
      temperature: 0.96469
      bias: [0.2907, 0.5045, -0.458, -0.307, -0.0237, 0.0829, 0.0, -0.1173, 0.2665]
    bayes:
      temperature: 1.5605
      bias: [0.8728, 0.6603, -0.092, -0.0914, -0.3132, -0.1826, 0.0, -0.0712, -0.1323]
    dirichlet:
      temperature: 41.616
      bias: [0.5613, 1.1147, 0.1999, 0.1614, -1.6012, -0.0543, 0.0, 0.5424, -0.5441]
  auto:
    method: pooled
    experts: [rgb, thermal]
  cross_validated_miou: {pooled: 52.8, average: 51.1, bayes: 41.8, dirichlet: 46.2, rgb alone: 48.0, thermal alone: 44.6}
fingerprints: [0a3850106ba5, 0ccdba0e6acf, 0edeed707179, 1524d1a9496f, 1b8036f56084, 20c917b81300, 2a2d1704e394, 2fe3388dbcb7, 3020b522423a, 341492d07386, 41889270a328, 5a7620855c58, 5b5be14e803a, 6bbb5541a54d,
  72802ebca711, 7bd98929fedf, 7c3fc92f6f1f, 7fb862745689, 80e14dc4a3cc, 8b3ee139c7c5, 8bfbc08cfe85, 90a0874d2aff, 96c04745596a, 983d37554e4b, b0f4f45f7252, b16547fc38c7, b90c29c808cd, bf8482769be0, c30c943a83eb,
  c6c07a4f8856, cbe0e407f6fc, cec7d381e043, cf857088c605, d1769fb090d9, d79b8e36dd2b, d90c41d873d3, e03391eb586b, e9979420f224, f1a5602947f8, f1f3a63e7715]
