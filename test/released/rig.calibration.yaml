version: 1
source: rooms/val
frames: 4
classes: [floor, wall, chair]
weights_sha256: {rgb: 986b598beb165d6b35c988c63b2a042ef91e8b0dc12acc3e9e6e10c8eea421d5, depth: 986b598beb165d6b35c988c63b2a042ef91e8b0dc12acc3e9e6e10c8eea421d5}
subsets:
- experts: [rgb]
  pool:
    weights:
    - [0.1762, 0.4052, 0.4561]
    bias: [-0.1386, 0.156, -0.0174]
  confidence:
    pooled:
      temperature: 0.97833
      bias: [-0.1758, 0.2234, -0.0476]
    average:
      temperature: 3.4057
      bias: [0.0081, 0.2538, -0.2619]
    bayes:
      temperature: 0.96781
      bias: [0.016, 0.0169, -0.0329]
    dirichlet:
      temperature: 1.0019
      bias: [0.0391, 0.0618, -0.101]
  auto:
    method: average
    experts: [rgb]
  cross_validated_miou: {pooled: 44.2, rgb alone: 44.1, bayes: 38.1, dirichlet: 48.8}
- experts: [depth]
  pool:
    weights:
    - [0.1961, 0.2581, 0.295]
    bias: [-0.1199, 0.1671, -0.0472]
  confidence:
    pooled:
      temperature: 1.0828
      bias: [-0.1689, 0.2368, -0.0679]
    average:
      temperature: 4.0497
      bias: [-0.1556, 0.3602, -0.2046]
    bayes:
      temperature: 0.96788
      bias: [-0.0054, 0.0164, -0.0109]
    dirichlet:
      temperature: 1.1244
      bias: [-0.0332, 0.1011, -0.0678]
  auto:
    method: average
    experts: [depth]
  cross_validated_miou: {pooled: 39.7, depth alone: 39.9, bayes: 33.2, dirichlet: 41.6}
- experts: [rgb, depth]
  pool:
    weights:
    - [0.1152, 0.3124, 0.3836]
    - [0.168, 0.1748, 0.2097]
    bias: [-0.1275, 0.1009, 0.0265]
  confidence:
    pooled:
      temperature: 1.0959
      bias: [-0.2238, 0.1973, 0.0265]
    average:
      temperature: 1.88
      bias: [-0.0692, 0.3168, -0.2476]
    bayes:
      temperature: 1.1928
      bias: [-0.0288, 0.1084, -0.0796]
    dirichlet:
      temperature: 1.4699
      bias: [-0.0541, 0.1349, -0.0808]
  auto:
    method: pooled
    experts: [rgb, depth]
  cross_validated_miou: {pooled: 50.0, average: 45.5, bayes: 46.0, dirichlet: 50.1, rgb alone: 44.1, depth alone: 39.9}
fingerprints: [1cc11dc2b304, 83044d7763e4, d001cf3c8eaa, dfd9c7a9db89]
