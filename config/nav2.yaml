# The `indoor` rig's labels in a Nav2 costmap. Merge this into your Nav2 parameters.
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
          segmentation_topic: /seg_fusion/labels
          confidence_topic: /seg_fusion/confidence
          pointcloud_topic: /seg_fusion/points
          labels_topic: /seg_fusion/label_info
          min_obstacle_distance: 0.3
          max_obstacle_distance: 5.0
          tile_map_decay_time: 2.0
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
            base_cost: 200
            max_cost: 254
            mark_confidence: 128  # Of 255.
            samples_to_max_cost: 3
            dominant_priority: false
