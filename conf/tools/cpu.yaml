# Annotation on a laptop. The depth model is for indoor scenes up to 20 m.
detector:
  timeout: 600
  max_batch_size: 1  # a CPU gains nothing from batches
  args: {model_id: facebook/detr-resnet-50}
sam2:
  timeout: 600
  max_batch_size: 1
  args: {model_id: facebook/sam2.1-hiera-tiny, erosion_px: 0}
depth_estimator:
  timeout: 600
  max_batch_size: 1
  args: {model_id: depth-anything/Depth-Anything-V2-Metric-Indoor-Small-hf}
bounding_box:
  timeout: 600
