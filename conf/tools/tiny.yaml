# For recipe=tiny, whose images carry their depth. No models and no downloads.
pointer:
  import_path: toolshed.pipelines.dirl.tiny.pointer:ColourPointer
  timeout: 600
depth_estimator:
  timeout: 600
  args: {model_id: null, no_output_image: true, exclude_methods: [estimate_depth_with_pointcloud]}
vision_ops:
  timeout: 600
  args:
    no_output_image: true
    exclude_methods:
      [box_fits, distance_between, draw_polygon, find_free_space, find_support_plane, mask_crop,
       point_crop, project_2d_points_to_3d, project_3d_points_to_2d]
