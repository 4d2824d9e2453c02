version: 1
source: sim/val
frames: 100
classes: [sky, building, road, sidewalk, vegetation, pole, car, person, marking]
weights_sha256: {rgb: a016a89722d80ece4af98e03a9ff4dd4e2229681e5d209dc1543f4e9daec1fb5, depth: 98d5b6f21ccf3587881b7ec369b86587e4f3a77a30394da1aa9d57a239249921, thermal: 3d0f900ea123a40ea203bca52c7ac07a2a33087c30b68ea67f03a867c998e298}
subsets:
- experts: [rgb]
  pool:
    weights:
    - [1.0807, 1.021, 1.0208, 1.0189, 1.0069, 0.8982, 0.9918, 0.8297, 1.0721]
    bias: [0.0648, -0.0416, 0.0894, -0.0739, 0.0494, 0.002, -0.0591, 0.011, -0.0419]
  confidence:
    pooled:
      temperature: 0.97632
      bias: [0.4202, 0.3772, 0.5594, -0.4537, 0.1244, -0.4016, 0.0538, -0.3855, -0.2944]
    average:
      temperature: 0.98378
      bias: [0.3395, 0.2678, 0.5862, -0.5418, 0.1184, -0.2378, -0.0265, -0.1309, -0.375]
    bayes:
      temperature: 1.0005
      bias: [0.0, 0.0004, 0.0008, -0.0004, 0.0004, -0.004, 0.0007, -0.0008, 0.0029]
    dirichlet:
      temperature: 2.5197
      bias: [0.7248, 0.2938, 0.6996, -0.2429, 0.2334, -1.0853, 0.1702, -0.7888, -0.0048]
  auto:
    method: average
    experts: [rgb]
  cross_validated_miou: {pooled: 73.0, rgb alone: 72.9, bayes: 72.9, dirichlet: 72.8}
- experts: [depth]
  pool:
    weights:
    - [0.4769, 0.6613, 0.9298, 0.869, 0.8551, 0.8457, 0.9457, 0.7991, 0.8121]
    bias: [0.0563, -0.1359, 0.2543, 0.0064, -0.0505, -0.1686, -0.0617, 0.0365, 0.0633]
  confidence:
    pooled:
      temperature: 0.94656
      bias: [-0.2949, 0.4302, 0.7723, -0.1491, -0.0061, -0.6903, 0.1139, -0.2082, 0.0323]
    average:
      temperature: 1.2708
      bias: [1.1798, 0.4393, 0.6214, -0.2749, -0.2103, -0.9018, -0.1619, -0.2754, -0.4162]
    bayes:
      temperature: 0.99997
      bias: [-0.0053, -0.0008, 0.0037, -0.0002, -0.0008, -0.002, 0.002, 0.0014, 0.0019]
    dirichlet:
      temperature: 1.5991
      bias: [-0.6675, 0.2919, 0.2138, 0.207, 0.2986, 0.0012, -0.1359, 0.412, -0.6212]
  auto:
    method: average
    experts: [depth]
  cross_validated_miou: {pooled: 64.0, depth alone: 63.9, bayes: 63.9, dirichlet: 64.3}
- experts: [thermal]
  pool:
    weights:
    - [1.138, 1.0814, 1.0544, 1.0307, 1.0607, 0.9915, 1.0714, 1.0175, 0.9826]
    bias: [0.0319, 0.0758, -0.0414, -0.0109, -0.0311, -0.023, -0.0329, -0.0018, 0.0333]
  confidence:
    pooled:
      temperature: 0.97175
      bias: [0.3564, 0.4149, 0.4648, -0.2944, 0.0438, -0.4438, 0.025, -0.2762, -0.2905]
    average:
      temperature: 0.92152
      bias: [0.3001, 0.4397, 0.3934, -0.2924, 0.0022, -0.4083, -0.0328, -0.26, -0.1419]
    bayes:
      temperature: 0.99936
      bias: [0.0005, 0.0015, -0.0021, 0.0001, 0.0012, -0.0011, -0.0001, 0.002, -0.0022]
    dirichlet:
      temperature: 1.1777
      bias: [-0.0055, -0.1311, -0.1054, 0.1259, 0.0029, 0.1854, -0.0325, 0.2707, -0.3104]
  auto:
    method: average
    experts: [thermal]
  cross_validated_miou: {pooled: 74.6, thermal alone: 74.6, bayes: 74.6, dirichlet: 75.3}
- experts: [rgb, depth]
  pool:
    weights:
    - [0.9092, 0.5685, 0.7938, 0.5256, 0.5645, 0.3528, 0.541, 0.3908, 0.8042]
    - [0.0194, 0.4842, 0.5348, 0.5731, 0.5246, 0.6339, 0.6837, 0.5386, 0.2883]
    bias: [0.0851, -0.0315, 0.0269, -0.0742, -0.0143, 0.0429, -0.1431, 0.0262, 0.082]
  confidence:
    pooled:
      temperature: 0.9507
      bias: [-0.1545, 0.4799, 0.5605, -0.4984, 0.1304, -0.2187, -0.098, -0.2703, 0.0691]
    average:
      temperature: 0.60014
      bias: [0.8463, 0.1509, 0.1291, -0.7963, -0.1184, -0.029, -0.5654, -0.1096, 0.4924]
    bayes:
      temperature: 1.4297
      bias: [-0.7706, 0.4251, 0.3974, -0.4014, 0.2671, 0.0189, 0.0944, -0.1763, 0.1457]
    dirichlet:
      temperature: 3.3107
      bias: [0.2395, 0.3165, 0.5149, -0.5506, 0.2529, -0.2841, -0.1997, -0.2962, 0.0069]
  auto:
    method: pooled
    experts: [rgb, depth]
  cross_validated_miou: {pooled: 78.5, average: 72.9, bayes: 78.0, dirichlet: 76.9, rgb alone: 68.5, depth alone: 63.9}
- experts: [rgb, thermal]
  pool:
    weights:
    - [0.4628, 0.4227, 0.7753, 0.4521, 0.4553, 0.2887, 0.4469, 0.3078, 0.6959]
    - [0.8241, 0.8604, 0.6742, 0.7414, 0.7637, 0.7691, 0.8138, 0.7619, 0.463]
    bias: [0.013, 0.0347, -0.037, -0.0599, -0.0234, 0.0466, -0.0938, 0.0051, 0.1147]
  confidence:
    pooled:
      temperature: 0.95767
      bias: [0.2669, 0.3482, 0.4774, -0.511, 0.0204, -0.2853, -0.1408, -0.3053, 0.1296]
    average:
      temperature: 0.56355
      bias: [0.1873, 0.1999, 0.1052, -0.6471, -0.054, 0.2122, -0.3834, -0.1154, 0.4955]
    bayes:
      temperature: 1.458
      bias: [0.2069, 0.268, 0.2955, -0.4067, 0.0615, -0.255, -0.0292, -0.1787, 0.0377]
    dirichlet:
      temperature: 3.1074
      bias: [0.4621, 0.1694, 0.5052, -0.5597, 0.0586, -0.3808, -0.1429, -0.0821, -0.0297]
  auto:
    method: pooled
    experts: [rgb, thermal]
  cross_validated_miou: {pooled: 84.5, average: 82.7, bayes: 83.3, dirichlet: 81.5, rgb alone: 72.9, thermal alone: 74.6}
- experts: [depth, thermal]
  pool:
    weights:
    - [-0.0375, 0.2638, 0.3857, 0.3775, 0.32, 0.2819, 0.4426, 0.1918, 0.2794]
    - [1.0245, 0.8041, 0.7173, 0.7033, 0.7634, 0.7964, 0.7459, 0.8008, 0.6958]
    bias: [0.0453, 0.0992, -0.036, -0.0178, 0.002, -0.0786, -0.0612, -0.0116, 0.0588]
  confidence:
    pooled:
      temperature: 0.95947
      bias: [-0.0855, 0.553, 0.5354, -0.2665, 0.1739, -0.4583, 0.0512, -0.3048, -0.1985]
    average:
      temperature: 0.83388
      bias: [0.7857, 0.4311, 0.3335, -0.3849, -0.0636, -0.6594, -0.2492, -0.2601, 0.067]
    bayes:
      temperature: 1.6479
      bias: [-0.4947, 0.5789, 0.7233, -0.2445, 0.299, -0.4067, 0.2216, -0.3028, -0.3733]
    dirichlet:
      temperature: 2.4
      bias: [-0.0131, 0.5135, 0.592, -0.1734, 0.2942, -0.3622, -0.1863, 0.1241, -0.7887]
  auto:
    method: pooled
    experts: [depth, thermal]
  cross_validated_miou: {pooled: 74.4, average: 66.5, bayes: 74.5, dirichlet: 72.0, depth alone: 63.9, thermal alone: 73.3}
- experts: [rgb, depth, thermal]
  pool:
    weights:
    - [0.4323, 0.3456, 0.7544, 0.3658, 0.377, 0.2784, 0.3646, 0.2803, 0.738]
    - [-0.0543, 0.2307, 0.1942, 0.2883, 0.2338, 0.2208, 0.3587, 0.1067, -0.018]
    - [0.7612, 0.6952, 0.52, 0.5743, 0.6089, 0.6418, 0.6295, 0.6755, 0.3839]
    bias: [0.0366, 0.0639, -0.0255, -0.0685, -0.0023, 0.0095, -0.1006, -0.0119, 0.0988]
  confidence:
    pooled:
      temperature: 0.95095
      bias: [-0.1098, 0.5117, 0.5192, -0.5025, 0.1621, -0.2341, -0.0711, -0.3577, 0.0824]
    average:
      temperature: 0.48131
      bias: [0.697, 0.2845, -0.0769, -0.7743, -0.0586, -0.1694, -0.6376, -0.2647, 1.0002]
    bayes:
      temperature: 1.9161
      bias: [0.0225, 0.6661, 0.745, -0.6812, 0.2901, -0.4448, -0.1711, -0.542, 0.1155]
    dirichlet:
      temperature: 4.1083
      bias: [0.3074, 0.3934, 0.5053, -0.662, 0.2205, -0.3473, -0.2765, -0.2042, 0.0636]
  auto:
    method: pooled
    experts: [rgb, depth, thermal]
  cross_validated_miou: {pooled: 83.8, average: 71.0, bayes: 83.0, dirichlet: 80.8, rgb alone: 68.5, depth alone: 63.9, thermal alone: 73.3, pooled of rgb+depth: 78.5, pooled of rgb+thermal: 82.9, pooled of depth+thermal: 74.4}
fingerprints: [01dd50208f30, 01e39f19040a, 0ec07333eb8f, 105c90e72dae, 10acd6eb9ab9, 1402523d8efc, 140394966f1f, 1819df6f103d, 18e1e742dc60, 1e07e316fd49, 1e3f0da337f4, 1e7cd453884c, 1eae1816e324, 23a28bf5c378,
  23b7026bfbf3, 28bc58f4ea9f, 296ecda6fec2, 2a373b5b7079, 2a86d37a7b72, 2c16e7392a89, 2d7a23758459, 2e737982d154, 328d6a61b134, 355916fd1dd4, 36a2ccf084e9, 3bcf67223b37, 3eba57161569, 40aa2bc47390, 416f0f30d0bb,
  426b65218df1, 4537b12a3bb6, 4b01f751a201, 4b728b9faa9b, 4bac27032bc5, 4db5c4400551, 520e79ccca44, 576a1d191663, 57fb874ca083, 5982bd64ae38, 5f0dbf1651d8, 6375634cdca1, 63fc6abbde73, 671c6eadde26, 67d357551a26,
  6d30e3a38488, 6dc958a18d7c, 6dcbb84bd168, 72246295c723, 73727908ebe3, 75ef342cc41a, 767e091d6305, 7dce5be035ac, 7de3c6ddc62c, 82964e97d6a8, 856f4cb24d28, 88a30e5fe71e, 8ddded06b41c, 92f2adc1b071, 933e36691554,
  937c808d26f3, 96a9c1500b8c, 98648e2f9871, 9b937b6e3158, 9f0aa5302e89, a72c31358ea2, a75c840dde93, aa244450ac6c, af736300dffe, b032b65de8b2, b0d01732df59, b5054306600c, b5297a261bd3, bd44ebe15339, c4ea93a8f428,
  c53d11933f1f, c5efed3ee277, c6d08a9c37d1, c9b8cb848e45, ca10b966a9e6, caf8e6f03d20, cb4151300bd9, cfa1fc9c9e59, cfbee3c91165, d353325c1589, d6a25c1cd25d, d930e73e0de5, e28a136fc49e, e2a9e1c9fa5e, e3256a6dfba9,
  e80c0d68d3aa, ea1f317692fb, ebd7fc5f1b87, ebee3b01cdae, f0b2c2d7b4ba, f1ac71cca187, f316c4974e70, f71ccd963b3b, f8fa00a9c5c9, fb45d1233d64, ffd55c12bcba]
