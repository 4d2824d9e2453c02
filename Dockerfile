# A colcon workspace with this package built, on a full ROS 2 image. Its default command tests it.
#   docker build --build-arg DISTRO=humble --tag seg_fusion_ros .
#   docker run --rm --shm-size 1g seg_fusion_ros
ARG DISTRO=jazzy
FROM osrf/ros:${DISTRO}-desktop-full
SHELL ["/bin/bash", "-o", "pipefail", "-c"]

WORKDIR /ws/src/seg_fusion_ros
COPY package.xml .
# ROS's repository keeps only the newest version of a package, so none can be pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends iproute2 make python3-venv \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && rosdep install --from-paths . --ignore-src --yes \
    && rm -rf /var/lib/apt/lists/*

COPY . .
RUN /ros_entrypoint.sh make env .venv/extra-test

ENV PATH=/ws/src/seg_fusion_ros/.venv/bin:$PATH ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST
WORKDIR /ws
RUN /ros_entrypoint.sh python -m colcon build
CMD ["python", "-m", "colcon", "test", "--return-code-on-test-failure", "--event-handlers", "console_direct+"]
