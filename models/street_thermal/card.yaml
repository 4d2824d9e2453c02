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
  color: [121, 156, 242]
- name: person
  color: [100, 166, 8]
- name: bike
  color: [255, 25, 226]
- name: curve
  color: [121, 242, 222]
- name: car_stop
  color: [166, 93, 8]
- name: guardrail
  color: [83, 25, 255]
- name: color_cone
  color: [126, 242, 121]
- name: bump
  color: [166, 8, 61]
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
    beta: 0.3
    delta: 0.1
    alpha:
    - [4.76637, 0.101391, 0.104707, 0.11109, 0.102538, 0.11521, 0.0937213, 0.115041, 0.116714]
    - [0.443731, 7.65345, 0.2221, 0.206743, 0.170856, 0.228259, 0.189429, 0.173705, 0.162263]
    - [0.418141, 0.232816, 13.6766, 0.428369, 0.189393, 0.216521, 0.109917, 0.184554, 0.168922]
    - [0.363932, 0.184722, 0.243899, 7.80975, 0.12271, 0.194596, 0.126243, 0.207238, 0.121123]
    - [1.17976, 0.138806, 0.124805, 0.118981, 4.75063, 0.220664, 0.151806, 0.183594, 0.293868]
    - [0.689329, 0.198749, 0.1869, 0.148988, 0.211587, 6.51934, 0.153888, 0.360826, 0.172506]
    - [2.30304, 0.15732, 0.201519, 0.174522, 0.131086, 0.255729, 0.108029, 0.214923, 0.112709]
    - [1.56377, 0.205253, 0.271163, 0.434772, 0.1777, 0.617012, 0.151896, 4.00778, 0.170873]
    - [0.801321, 0.0998624, 0.14077, 0.126998, 0.15623, 0.125216, 0.129882, 0.129409, 3.52818]
