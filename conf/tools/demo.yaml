# `cpu` without a depth model: RGB-D images are measured in 3D, plain photos in 2D only.
detector:
  timeout: 600
  max_batch_size: 2  # a CPU gains nothing from larger batches
  args: {model_id: facebook/detr-resnet-50}
sam2:
  timeout: 600
  max_batch_size: 2
  args: {model_id: facebook/sam2.1-hiera-tiny, erosion_px: 0}
depth_estimator:
  timeout: 600
  max_batch_size: 2
  args: {model_id: null}
bounding_box:
  timeout: 600
