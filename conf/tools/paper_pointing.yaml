# The one function of the paper's first stage.
roborefer:
  timeout: 600
  gpu_memory_gb: 20
  args: {model_path: Zhoues/RoboRefer-8B-SFT, no_output_image: true, exclude_methods: [detect_all]}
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
