# The default: small enough for a CPU, and augmented for small data sets.
version: 1
network: light
backbone: mobilenetv3_large_100.ra_in1k
size: 256x192
batch: 8
steps: 2000
optimiser: {kind: adamw, rate: 0.003, backbone_share: 0.2, weight_decay: 0.05}
schedule: {kind: cosine, warm_up: 0.05}
loss: {class_weight_power: 0.5, soft_iou: 1}
augmentation: {zoom: [0.85, 1.5], shift: 0.15, roll_deg: 5, sensor: true, paste: 0.5}
packed: true
