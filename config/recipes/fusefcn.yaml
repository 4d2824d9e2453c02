# Blum et al. 2018, section IV: RMSProp on mirrored crops, then on whole frames.
# The paper gives no rate, batch, length or crop size.
version: 1
network: fusefcn
backbone: vgg16.tv_in1k
settings: {units: 64}
size: 768x384
batch: 4
epochs: 60
validations: 20
optimiser: {kind: rmsprop, rate: 0.001, backbone_share: 0.05}
schedule: {kind: cosine, warm_up: 0.05}
augmentation: {window: 0.625, whole_from: 0.9}
