version: 1
network: light
backbone: test_resnet
pretrained: false
settings: {}
size: 64x48
batch: 2
steps: 8
validations: 2
seed: 3
precision: auto
optimiser: {kind: adamw, rate: 0.003, backbone_share: 0.2, momentum: 0.9, weight_decay: 0.05}
schedule: {kind: cosine, warm_up: 0.05, decay: 0.95}
loss: {class_weight_power: 0.5, soft_iou: 1.0}
augmentation:
  mirror: 0.5
  zoom: [0.85, 1.5]
  shift: 0.15
  roll_deg: 5.0
  window: 0.0
  whole_from: 0.9
  sensor: true
  holes: 0.5
  noise: 0.1
  paste: 0.5
abstain: true
packed: true
