# Blocks navigation commands while the costmap gets nothing new. Merge it into your parameters.
# A lock sends no stop command, so your base must stop by itself when its commands cease.
twist_mux:
  ros__parameters:
    locks:
      no_labels:
        topic: /seg_fusion/blind
        timeout: 0.5  # The lock also closes if the fusion node itself falls silent.
        priority: 50  # Above your navigation input's, and below your joystick's.
      no_points:
        topic: /seg_fusion/points/blind
        timeout: 0.5
        priority: 50
