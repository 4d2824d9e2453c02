# The `indoor` rig's labels in a Nav2 costmap. Merge this into your Nav2 parameters.
# For a robot in a namespace, put that before each topic, as in /robot1/seg_fusion/label_info.
local_costmap:
  local_costmap:
    ros__parameters:
      # Add semantic_layer to your own list, before inflation. This list is nav2_bringup's.
      # Keep your geometric obstacle layer: labels add to it, and are no substitute.
      plugins: [voxel_layer, semantic_layer, inflation_layer]
      semantic_layer:
        plugin: semantic_segmentation_layer::SemanticSegmentationLayer
        enabled: true
        use_approximate_time_sync: false  # The three topics share their stamps.
        observation_sources: fusion
        fusion:
          segmentation_topic: /seg_fusion/costmap/labels
          confidence_topic: /seg_fusion/costmap/confidence
          pointcloud_topic: /seg_fusion/costmap/points
          labels_topic: /seg_fusion/label_info
          min_obstacle_distance: 0.3
          max_obstacle_distance: 5.0
          tile_map_decay_time: 1.0  # A cell clears within this time of being seen as floor.
          use_cost_selection: true  # Where a table and the floor share a tile, the table counts.
          # The layer logs an error for each class that is not listed here.
          class_types: [free, solid]
          free:
            # The layer ignores height, so what hangs overhead must cost nothing.
            classes: [floor, ceiling]
            base_cost: 0
            max_cost: 0
            mark_confidence: 0
            samples_to_max_cost: 0
            dominant_priority: false
          solid:
            classes: [bed, books, chair, furniture, objects, picture, sofa, table, tv, wall, window]
            # One sighting is lethal at any confidence, because a low confidence mostly means
            # doubt between two solid classes.
            base_cost: 254
            max_cost: 254
            mark_confidence: 0
            samples_to_max_cost: 1
            dominant_priority: true  # A new obstacle replaces the floor in its cell at once.
