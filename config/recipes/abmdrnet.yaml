# Zhang et al. 2021, sections 3.3 and 4.2.
# The paper gives no batch, interval of decay, or strength of cropping and noise.
version: 1
network: abmdrnet
backbone: resnet50.tv_in1k
settings:
  bridging: 5
  auxiliary_backbone: resnet18.tv_in1k
  fusion: channel
  spatial_context: both
  channel_context: both
  normalisation: unit
size: 640x480
batch: 4
epochs: 300
validations: 60
optimiser: {kind: sgd, rate: 0.01, momentum: 0.9, weight_decay: 0.0005}
schedule: {kind: exponential, decay: 0.95}
loss: {class_weight_power: 1}
augmentation: {zoom: [1, 1.25], noise: 0.1}
