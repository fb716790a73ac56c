# Annotation on one GPU, of the 80 kinds of object in COCO.
defaults:
  - _self_
  - recipes/transformers@detector.env_recipe
  - recipes/transformers@sam2.env_recipe
  - recipes/transformers@depth_estimator.env_recipe

detector:
  timeout: 600
  gpu_memory_gb: 3
  args: {model_id: PekingU/rtdetr_v2_r50vd, threshold: 0.5}
sam2:
  timeout: 600
  gpu_memory_gb: 3
  args: {model_id: facebook/sam2.1-hiera-small, erosion_px: 0}
depth_estimator:
  timeout: 600
  gpu_memory_gb: 13
  args: {model_id: apple/DepthPro-hf}
  max_batch_size: 1  # it tiles each image into a batch of 35 already
bounding_box:
  timeout: 600
