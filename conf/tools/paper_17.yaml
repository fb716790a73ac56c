# `paper_11` and the six functions of the mock robot that the paper trains with.
roborefer:
  timeout: 600
  gpu_memory_gb: 20
  args: {model_path: Zhoues/RoboRefer-8B-SFT, no_output_image: true}
  env_recipe:
    requirements: [torch==2.5.1, torchvision==0.20.1, transformers==4.49.0, accelerate==1.3.0,
      numpy==1.26.4, bitsandbytes==0.45.2, datasets==3.2.0, einops, hydra-core, loguru, matplotlib, ninja,
      opencv-python-headless==4.11.0.86, protobuf, sentencepiece, termcolor, timm, wheel]
    commands:
      - pip install --no-build-isolation deepspeed==0.15.4 flash-attn==2.7.4.post1
      - pip install --no-deps git+https://github.com/bfshi/scaling_on_scales
      - test -d RoboRefer || git clone https://github.com/Zhoues/RoboRefer.git
      - git -C RoboRefer checkout d97a995ad28376720a4c8beb64915c58ed16c844
      - pip install --no-deps -e RoboRefer
vlm:
  timeout: 600
  gpu_memory_gb: 20  # 35 in float32
  args: {model_name: allenai/Molmo-7B-D-0924, dtype: float16, no_output_image: true}
  env_recipe:
    requirements: [torch==2.5.1, torchvision==0.20.1, transformers==4.45.2, accelerate, bitsandbytes,
      einops, tensorflow-cpu]
sam2:
  timeout: 600
  gpu_memory_gb: 3
  args:
    model_id: facebook/sam2.1-hiera-small
    no_output_image: true
    exclude_methods: [segment_from_box]
  env_recipe:
    requirements: [torch, torchvision, transformers>=5]
depth_estimator:
  timeout: 600
  gpu_memory_gb: 13
  args: {model_id: apple/DepthPro-hf, no_output_image: true}
  max_batch_size: 1  # it tiles each image into a batch of 35 already
  env_recipe:
    requirements: [torch, torchvision, transformers>=5]
grasp_generator:
  timeout: 600
  gpu_memory_gb: 8
  args: {gripper_config: checkpoints/graspgen_franka_panda.yml, no_output_image: true}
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
  args: {no_output_image: true}
vision_ops:
  timeout: 600
  args:
    no_output_image: true
    exclude_methods: [box_fits, distance_between, draw_polygon, find_free_space, find_support_plane,
      mask_crop, point_crop, project_2d_points_to_3d, project_3d_points_to_2d]
mock_robot:
  timeout: 600
