name: colcon test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        distro: [humble, jazzy, lyrical]
    steps:
      - uses: actions/checkout@v4
      - run: docker build --build-arg DISTRO=${{ matrix.distro }} --tag seg_fusion_ros .
      # Fast DDS's shared memory needs more than Docker's 64 MB.
      - run: docker run --rm --shm-size 1g seg_fusion_ros
