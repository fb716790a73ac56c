# Annotation on one GPU, of any object that you name.
detector:
  timeout: 600
  gpu_memory_gb: 6
  args: {model_id: IDEA-Research/grounding-dino-base}
  max_batch_size: 4
  env_recipe:
    requirements: [torch, torchvision, transformers>=5, timm]
sam2:
  timeout: 600
  gpu_memory_gb: 3
  args: {model_id: facebook/sam2.1-hiera-small, erosion_px: 0}
  env_recipe:
    requirements: [torch, torchvision, transformers>=5]
depth_estimator:
  timeout: 600
  gpu_memory_gb: 13
  args: {model_id: apple/DepthPro-hf}
  max_batch_size: 1  # it tiles each image into a batch of 35 already
  env_recipe:
    requirements: [torch, torchvision, transformers>=5]
bounding_box:
  timeout: 600
