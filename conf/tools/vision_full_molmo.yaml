# Every vision tool, pointing with Molmo. Two GPUs.
vlm:
  timeout: 600
  resources: {num_gpus: 1}
  gpu_memory_gb: 20  # 35 in float32
  args: {model_name: allenai/Molmo-7B-D-0924, dtype: float16}
  env_recipe:
    requirements: [torch==2.5.1, torchvision==0.20.1, transformers==4.45.2, accelerate, bitsandbytes,
      einops, tensorflow-cpu]
sam2:
  timeout: 600
  resources: {num_gpus: 0.3}
  gpu_memory_gb: 3
  args: {model_id: facebook/sam2.1-hiera-small}
  env_recipe:
    requirements: [torch, torchvision, transformers>=5]
depth_estimator:
  timeout: 600
  resources: {num_gpus: 0.3}
  gpu_memory_gb: 13
  args: {model_id: apple/DepthPro-hf}
  max_batch_size: 1  # it tiles each image into a batch of 35 already
  env_recipe:
    requirements: [torch, torchvision, transformers>=5]
grasp_generator:
  timeout: 600
  resources: {num_gpus: 0.2}
  gpu_memory_gb: 8
  args: {gripper_config: checkpoints/graspgen_franka_panda.yml}
  env_recipe:
    requirements: [torch==2.1.0, torchvision==0.16.0, numpy==1.26.4, setuptools<78, wheel,
      diffusers==0.11.1, huggingface-hub==0.25.2, timm==1.0.15, trimesh==4.5.3, yourdfpy==0.0.56,
      spconv-cu120, addict, h5py, imageio, matplotlib, meshcat, opencv-python-headless, scikit-learn,
      "scene-synthesizer[recommend]", pyrender, viser, webdataset, tqdm]
    commands:
      - pip install torch-scatter torch-cluster -f https://data.pyg.org/whl/torch-2.1.0+cu121.html
      - test -d GraspGen || git clone https://github.com/NVlabs/GraspGen.git
      - git -C GraspGen checkout a56d518f3b76ea2a432b5b838b3c68027d29be49
      - pip install --no-deps -e GraspGen
      - pip install --no-build-isolation GraspGen/pointnet2_ops
bounding_box:
  timeout: 600
vision_ops:
  timeout: 600
