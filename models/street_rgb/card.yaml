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
    - [19.2654, 0.0987995, 0.128516, 0.112053, 0.111546, 0.114977, 0.102271, 0.109517, 0.116897]
    - [0.348248, 49.0824, 0.298209, 0.270014, 0.194696, 0.243746, 0.183144, 0.314357, 0.208551]
    - [3.20756, 0.406273, 22.6178, 0.780461, 0.160337, 0.300058, 0.140996, 0.321805, 0.130847]
    - [0.333418, 0.265248, 0.752824, 44.4287, 0.163272, 0.179768, 0.1675, 0.141272, 0.125867]
    - [0.893417, 0.18019, 0.162783, 0.151603, 12.0752, 0.172069, 0.11654, 0.172343, 0.206348]
    - [1.47236, 0.292185, 0.891919, 0.208036, 0.203622, 23.0456, 0.205479, 0.457151, 0.18412]
    - [12.659, 1.65936, 1.81109, 1.68206, 2.05499, 28.5659, 1.21702, 1.18444, 0.821551]
    - [1.81906, 0.465444, 1.41465, 0.324637, 0.233877, 0.98234, 0.140895, 33.1562, 0.288262]
    - [5.09912, 0.240475, 0.217052, 0.210875, 0.348046, 0.171665, 0.177457, 0.184823, 16.3519]
