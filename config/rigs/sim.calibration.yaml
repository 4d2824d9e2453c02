version: 1
source: sim/val
frames: 100
classes: [sky, building, road, sidewalk, vegetation, pole, car, person, marking]
weights_sha256: {rgb: a016a89722d80ece4af98e03a9ff4dd4e2229681e5d209dc1543f4e9daec1fb5, depth: 98d5b6f21ccf3587881b7ec369b86587e4f3a77a30394da1aa9d57a239249921, thermal: 3d0f900ea123a40ea203bca52c7ac07a2a33087c30b68ea67f03a867c998e298}
subsets:
- experts: [rgb]
  pool:
    weights:
    - [1.0735, 1.0168, 1.0153, 1.0119, 1.002, 0.8953, 0.9866, 0.8265, 1.0626]
    bias: [0.0648, -0.0399, 0.0901, -0.0742, 0.0496, 0.0001, -0.0582, 0.0099, -0.0421]
  confidence:
    pooled:
      temperature: 0.99408
      bias: [0.4227, 0.3798, 0.5596, -0.4417, 0.1263, -0.4253, 0.0618, -0.3977, -0.2854]
    average:
      temperature: 1.0057
      bias: [0.3422, 0.2725, 0.586, -0.5288, 0.1201, -0.2666, -0.0167, -0.1425, -0.3662]
    bayes:
      temperature: 0.99858
      bias: [0.0017, 0.0045, 0.004, 0.0031, 0.0009, -0.0165, 0.0051, -0.008, 0.0058]
    dirichlet:
      temperature: 2.7522
      bias: [0.7378, 0.3067, 0.7104, -0.223, 0.2386, -1.1305, 0.1856, -0.8414, 0.0158]
  auto:
    method: average
    experts: [rgb]
  cross_validated_miou: {pooled: 73.0, rgb alone: 72.9, bayes: 72.9, dirichlet: 72.8}
- experts: [depth]
  pool:
    weights:
    - [0.4763, 0.6603, 0.9263, 0.8651, 0.8524, 0.8422, 0.9415, 0.7965, 0.8099]
    bias: [0.0553, -0.1347, 0.2559, 0.0062, -0.0504, -0.169, -0.0607, 0.036, 0.0613]
  confidence:
    pooled:
      temperature: 0.96284
      bias: [-0.3386, 0.4292, 0.7836, -0.1371, 0.0025, -0.6778, 0.1364, -0.2084, 0.0103]
    average:
      temperature: 1.2872
      bias: [1.1407, 0.4419, 0.6304, -0.2675, -0.2028, -0.8925, -0.146, -0.2761, -0.4281]
    bayes:
      temperature: 1.0005
      bias: [-0.0281, 0.0022, 0.0097, 0.0076, 0.0055, -0.0015, 0.0195, 0.0016, -0.0163]
    dirichlet:
      temperature: 1.6397
      bias: [-0.7233, 0.2976, 0.241, 0.2193, 0.3022, 0.0084, -0.1064, 0.407, -0.6459]
  auto:
    method: average
    experts: [depth]
  cross_validated_miou: {pooled: 64.0, depth alone: 63.9, bayes: 63.9, dirichlet: 64.3}
- experts: [thermal]
  pool:
    weights:
    - [1.137, 1.0854, 1.0426, 1.0367, 1.0648, 0.9967, 1.0758, 1.0239, 0.9769]
    bias: [0.0434, 0.0712, -0.0227, -0.0141, -0.0363, -0.0279, -0.0345, -0.0065, 0.0274]
  confidence:
    pooled:
      temperature: 0.99963
      bias: [0.3815, 0.3934, 0.5092, -0.2925, 0.0272, -0.4622, 0.0414, -0.2921, -0.3058]
    average:
      temperature: 0.94741
      bias: [0.3263, 0.4083, 0.4646, -0.2963, -0.0199, -0.4305, -0.0239, -0.2776, -0.1509]
    bayes:
      temperature: 1.0004
      bias: [0.0047, 0.0012, 0.0054, 0.0026, 0.0023, -0.0086, 0.0065, 0.0052, -0.0198]
    dirichlet:
      temperature: 1.1753
      bias: [0.0475, -0.1337, -0.0675, 0.1266, 0.0014, 0.1619, -0.0224, 0.2787, -0.3924]
  auto:
    method: average
    experts: [thermal]
  cross_validated_miou: {pooled: 74.6, thermal alone: 74.6, bayes: 74.6, dirichlet: 75.3}
- experts: [rgb, depth]
  pool:
    weights:
    - [0.9068, 0.565, 0.7898, 0.5201, 0.5606, 0.3498, 0.5356, 0.3873, 0.8012]
    - [0.0192, 0.4832, 0.5315, 0.5712, 0.5235, 0.6331, 0.6811, 0.5382, 0.2852]
    bias: [0.0846, -0.0306, 0.0277, -0.0743, -0.0142, 0.0418, -0.1424, 0.0258, 0.0815]
  confidence:
    pooled:
      temperature: 0.98513
      bias: [-0.1932, 0.4673, 0.5666, -0.4757, 0.13, -0.2278, -0.0659, -0.2753, 0.074]
    average:
      temperature: 0.60592
      bias: [0.7932, 0.157, 0.166, -0.7543, -0.0995, -0.056, -0.4996, -0.1109, 0.4042]
    bayes:
      temperature: 1.3038
      bias: [-0.7839, 0.4312, 0.4067, -0.3936, 0.2701, 0.0071, 0.1097, -0.1864, 0.1393]
    dirichlet:
      temperature: 3.6341
      bias: [0.2128, 0.3201, 0.5221, -0.5182, 0.2541, -0.3182, -0.1623, -0.3306, 0.0202]
  auto:
    method: pooled
    experts: [rgb, depth]
  cross_validated_miou: {pooled: 78.5, average: 72.9, bayes: 78.0, dirichlet: 76.9, rgb alone: 68.5, depth alone: 63.9}
- experts: [rgb, thermal]
  pool:
    weights:
    - [0.4648, 0.4241, 0.7725, 0.4542, 0.4564, 0.2927, 0.4456, 0.3122, 0.697]
    - [0.8145, 0.8567, 0.6644, 0.7351, 0.7578, 0.7648, 0.8081, 0.7559, 0.4557]
    bias: [0.0138, 0.0339, -0.0326, -0.0613, -0.0246, 0.047, -0.0936, 0.0046, 0.1128]
  confidence:
    pooled:
      temperature: 1.0094
      bias: [0.2725, 0.3354, 0.479, -0.495, 0.0203, -0.3035, -0.1155, -0.3046, 0.1114]
    average:
      temperature: 0.56338
      bias: [0.2018, 0.2003, 0.1587, -0.6123, -0.0389, 0.1477, -0.3287, -0.1138, 0.3855]
    bayes:
      temperature: 1.0949
      bias: [0.2155, 0.2746, 0.3087, -0.4046, 0.0624, -0.276, -0.0195, -0.1912, 0.03]
    dirichlet:
      temperature: 3.3995
      bias: [0.4752, 0.1785, 0.5036, -0.5263, 0.0705, -0.4444, -0.1097, -0.1289, -0.0182]
  auto:
    method: pooled
    experts: [rgb, thermal]
  cross_validated_miou: {pooled: 84.5, average: 82.7, bayes: 83.3, dirichlet: 81.5, rgb alone: 72.9, thermal alone: 74.6}
- experts: [depth, thermal]
  pool:
    weights:
    - [-0.0318, 0.2676, 0.4013, 0.3877, 0.3276, 0.2918, 0.4504, 0.2066, 0.3001]
    - [1.0207, 0.7972, 0.6885, 0.6874, 0.7517, 0.7825, 0.7339, 0.7851, 0.6699]
    bias: [0.0453, 0.095, -0.0228, -0.0175, -0.0007, -0.0816, -0.0624, -0.0112, 0.0559]
  confidence:
    pooled:
      temperature: 0.99806
      bias: [-0.1229, 0.5251, 0.5755, -0.2414, 0.1577, -0.4542, 0.0864, -0.2914, -0.2347]
    average:
      temperature: 0.8686
      bias: [0.7184, 0.4078, 0.3973, -0.3606, -0.0695, -0.647, -0.2019, -0.2516, 0.0072]
    bayes:
      temperature: 1.7448
      bias: [-0.5091, 0.5786, 0.731, -0.2393, 0.3013, -0.4064, 0.2378, -0.3049, -0.3885]
    dirichlet:
      temperature: 2.5818
      bias: [-0.111, 0.4982, 0.6183, -0.1417, 0.2963, -0.3334, -0.1303, 0.1404, -0.8368]
  auto:
    method: pooled
    experts: [depth, thermal]
  cross_validated_miou: {pooled: 74.4, average: 66.5, bayes: 74.5, dirichlet: 72.0, depth alone: 63.9, thermal alone: 73.3}
- experts: [rgb, depth, thermal]
  pool:
    weights:
    - [0.4351, 0.3443, 0.7511, 0.3626, 0.3756, 0.2768, 0.36, 0.2787, 0.7375]
    - [-0.0533, 0.232, 0.2002, 0.2943, 0.2368, 0.226, 0.3633, 0.1149, -0.012]
    - [0.7525, 0.6896, 0.5077, 0.5643, 0.6012, 0.633, 0.6213, 0.6661, 0.3734]
    bias: [0.0369, 0.0633, -0.0226, -0.0688, -0.0029, 0.0089, -0.1011, -0.0116, 0.0979]
  confidence:
    pooled:
      temperature: 1.0055
      bias: [-0.1274, 0.4858, 0.5174, -0.4765, 0.1501, -0.2351, -0.0388, -0.3463, 0.0707]
    average:
      temperature: 0.578
      bias: [0.6401, 0.2584, 0.0219, -0.716, -0.0499, -0.1616, -0.5315, -0.2336, 0.7724]
    bayes:
      temperature: 1.897
      bias: [-0.0015, 0.6613, 0.7499, -0.665, 0.2914, -0.4498, -0.1328, -0.5438, 0.0901]
    dirichlet:
      temperature: 4.3772
      bias: [0.2765, 0.3794, 0.5044, -0.6253, 0.2167, -0.361, -0.23, -0.2184, 0.0578]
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
