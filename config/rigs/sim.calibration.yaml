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
      temperature: 0.99824
      bias: [0.0, 0.0004, 0.0008, -0.0004, 0.0004, -0.004, 0.0007, -0.0008, 0.0029]
    dirichlet:
      temperature: 2.7257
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
      temperature: 0.99675
      bias: [-0.0053, -0.0008, 0.0037, -0.0002, -0.0008, -0.002, 0.002, 0.0014, 0.0019]
    dirichlet:
      temperature: 1.6185
      bias: [-0.6675, 0.2919, 0.2138, 0.207, 0.2986, 0.0012, -0.1359, 0.412, -0.6212]
  auto:
    method: average
    experts: [depth]
  cross_validated_miou: {pooled: 64.0, depth alone: 63.9, bayes: 63.9, dirichlet: 64.3}
- experts: [thermal]
  pool:
    weights:
    - [1.1499, 1.0924, 1.0528, 1.0473, 1.0741, 1.0056, 1.0856, 1.0363, 0.9825]
    bias: [0.0433, 0.0703, -0.0262, -0.0138, -0.0365, -0.027, -0.0357, -0.006, 0.0317]
  confidence:
    pooled:
      temperature: 0.96897
      bias: [0.3763, 0.4009, 0.4979, -0.3021, 0.0235, -0.4633, 0.0239, -0.2963, -0.2607]
    average:
      temperature: 0.9111
      bias: [0.3225, 0.4206, 0.4438, -0.3076, -0.0235, -0.4314, -0.0434, -0.2847, -0.0964]
    bayes:
      temperature: 0.99816
      bias: [0.0005, 0.0015, -0.0021, 0.0001, 0.0012, -0.0011, -0.0001, 0.002, -0.0022]
    dirichlet:
      temperature: 1.1453
      bias: [0.0375, -0.1345, -0.1312, 0.1182, -0.0016, 0.186, -0.0437, 0.2666, -0.2971]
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
      temperature: 0.59577
      bias: [0.8463, 0.1509, 0.1291, -0.7963, -0.1184, -0.029, -0.5654, -0.1096, 0.4924]
    bayes:
      temperature: 1.32
      bias: [-0.7706, 0.4251, 0.3974, -0.4014, 0.2671, 0.0189, 0.0944, -0.1763, 0.1457]
    dirichlet:
      temperature: 3.6193
      bias: [0.2395, 0.3165, 0.5149, -0.5506, 0.2529, -0.2841, -0.1997, -0.2962, 0.0069]
  auto:
    method: pooled
    experts: [rgb, depth]
  cross_validated_miou: {pooled: 78.5, average: 72.9, bayes: 78.0, dirichlet: 76.9, rgb alone: 68.5, depth alone: 63.9}
- experts: [rgb, thermal]
  pool:
    weights:
    - [0.4687, 0.4268, 0.7773, 0.4574, 0.4589, 0.2952, 0.4492, 0.3154, 0.6977]
    - [0.8247, 0.8623, 0.6743, 0.7439, 0.7648, 0.7694, 0.816, 0.7634, 0.4641]
    bias: [0.0142, 0.0329, -0.0341, -0.061, -0.0249, 0.0477, -0.0946, 0.005, 0.1148]
  confidence:
    pooled:
      temperature: 0.95802
      bias: [0.2689, 0.3461, 0.4812, -0.5139, 0.0169, -0.2845, -0.141, -0.3063, 0.1327]
    average:
      temperature: 0.55592
      bias: [0.1892, 0.199, 0.1126, -0.6504, -0.0555, 0.2129, -0.3824, -0.1163, 0.4911]
    bayes:
      temperature: 1.1138
      bias: [0.2069, 0.268, 0.2955, -0.4067, 0.0615, -0.255, -0.0292, -0.1787, 0.0377]
    dirichlet:
      temperature: 3.3756
      bias: [0.4633, 0.1697, 0.5056, -0.5607, 0.0588, -0.3829, -0.141, -0.0832, -0.0294]
  auto:
    method: pooled
    experts: [rgb, thermal]
  cross_validated_miou: {pooled: 84.5, average: 82.7, bayes: 83.3, dirichlet: 81.5, rgb alone: 72.9, thermal alone: 74.6}
- experts: [depth, thermal]
  pool:
    weights:
    - [-0.0325, 0.2669, 0.3985, 0.3854, 0.3257, 0.2896, 0.4489, 0.2041, 0.2955]
    - [1.028, 0.8033, 0.6992, 0.6981, 0.7602, 0.7929, 0.7434, 0.7954, 0.6779]
    bias: [0.0453, 0.0951, -0.025, -0.0174, -0.0005, -0.0813, -0.0627, -0.0114, 0.0579]
  confidence:
    pooled:
      temperature: 0.95771
      bias: [-0.0988, 0.546, 0.5535, -0.2623, 0.164, -0.4704, 0.0531, -0.3045, -0.1806]
    average:
      temperature: 0.8414
      bias: [0.7701, 0.4229, 0.3597, -0.3867, -0.0731, -0.6702, -0.2507, -0.2655, 0.0935]
    bayes:
      temperature: 1.7389
      bias: [-0.4947, 0.5789, 0.7233, -0.2445, 0.299, -0.4067, 0.2216, -0.3028, -0.3733]
    dirichlet:
      temperature: 2.5224
      bias: [-0.019, 0.515, 0.5894, -0.1718, 0.2954, -0.3619, -0.1847, 0.1257, -0.7881]
  auto:
    method: pooled
    experts: [depth, thermal]
  cross_validated_miou: {pooled: 74.4, average: 66.5, bayes: 74.5, dirichlet: 72.0, depth alone: 63.9, thermal alone: 73.3}
- experts: [rgb, depth, thermal]
  pool:
    weights:
    - [0.4373, 0.347, 0.7548, 0.3668, 0.3783, 0.28, 0.364, 0.2829, 0.7388]
    - [-0.054, 0.2314, 0.1972, 0.2914, 0.2347, 0.2225, 0.361, 0.111, -0.0168]
    - [0.7603, 0.6952, 0.5182, 0.5739, 0.6085, 0.6408, 0.6294, 0.6741, 0.3832]
    bias: [0.0367, 0.0629, -0.0237, -0.0687, -0.0029, 0.0095, -0.1013, -0.0116, 0.099]
  confidence:
    pooled:
      temperature: 0.95092
      bias: [-0.1104, 0.5105, 0.5213, -0.503, 0.1604, -0.2347, -0.0716, -0.3569, 0.0843]
    average:
      temperature: 0.5303
      bias: [0.6973, 0.2851, -0.0739, -0.7759, -0.0585, -0.1696, -0.6368, -0.2648, 0.9973]
    bayes:
      temperature: 1.8922
      bias: [0.0225, 0.6661, 0.745, -0.6812, 0.2901, -0.4448, -0.1711, -0.542, 0.1155]
    dirichlet:
      temperature: 4.3597
      bias: [0.3058, 0.3946, 0.5035, -0.6631, 0.2215, -0.3469, -0.2738, -0.2039, 0.0626]
  auto:
    method: pooled
    experts: [rgb, depth, thermal]
  cross_validated_miou: {pooled: 83.7, average: 71.0, bayes: 83.0, dirichlet: 80.9, rgb alone: 68.5, depth alone: 63.9, thermal alone: 73.3, pooled of rgb+depth: 78.5, pooled of rgb+thermal: 82.9, pooled of depth+thermal: 74.4}
fingerprints: [01dd50208f30, 01e39f19040a, 0ec07333eb8f, 105c90e72dae, 10acd6eb9ab9, 1402523d8efc, 140394966f1f, 1819df6f103d, 18e1e742dc60, 1e07e316fd49, 1e3f0da337f4, 1e7cd453884c, 1eae1816e324, 23a28bf5c378,
  23b7026bfbf3, 28bc58f4ea9f, 296ecda6fec2, 2a373b5b7079, 2a86d37a7b72, 2c16e7392a89, 2d7a23758459, 2e737982d154, 328d6a61b134, 355916fd1dd4, 36a2ccf084e9, 3bcf67223b37, 3eba57161569, 40aa2bc47390, 416f0f30d0bb,
  426b65218df1, 4537b12a3bb6, 4b01f751a201, 4b728b9faa9b, 4bac27032bc5, 4db5c4400551, 520e79ccca44, 576a1d191663, 57fb874ca083, 5982bd64ae38, 5f0dbf1651d8, 6375634cdca1, 63fc6abbde73, 671c6eadde26, 67d357551a26,
  6d30e3a38488, 6dc958a18d7c, 6dcbb84bd168, 72246295c723, 73727908ebe3, 75ef342cc41a, 767e091d6305, 7dce5be035ac, 7de3c6ddc62c, 82964e97d6a8, 856f4cb24d28, 88a30e5fe71e, 8ddded06b41c, 92f2adc1b071, 933e36691554,
  937c808d26f3, 96a9c1500b8c, 98648e2f9871, 9b937b6e3158, 9f0aa5302e89, a72c31358ea2, a75c840dde93, aa244450ac6c, af736300dffe, b032b65de8b2, b0d01732df59, b5054306600c, b5297a261bd3, bd44ebe15339, c4ea93a8f428,
  c53d11933f1f, c5efed3ee277, c6d08a9c37d1, c9b8cb848e45, ca10b966a9e6, caf8e6f03d20, cb4151300bd9, cfa1fc9c9e59, cfbee3c91165, d353325c1589, d6a25c1cd25d, d930e73e0de5, e28a136fc49e, e2a9e1c9fa5e, e3256a6dfba9,
  e80c0d68d3aa, ea1f317692fb, ebd7fc5f1b87, ebee3b01cdae, f0b2c2d7b4ba, f1ac71cca187, f316c4974e70, f71ccd963b3b, f8fa00a9c5c9, fb45d1233d64, ffd55c12bcba]
