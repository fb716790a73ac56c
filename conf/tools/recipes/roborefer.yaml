# RoboRefer's `llava` package, installed from a checkout that stays: the tool reads its prompt there.
requirements: [torch==2.5.1, torchvision==0.20.1, transformers==4.49.0, accelerate==1.3.0, numpy==1.26.4,
  bitsandbytes==0.45.2, datasets==3.2.0, einops, hydra-core, loguru, matplotlib, ninja,
  opencv-python-headless==4.11.0.86, protobuf, sentencepiece, setuptools<78, termcolor, timm, wheel]
commands:
  # Neither needs a CUDA toolkit this way. llava only imports deepspeed, and flash-attn fetches a built wheel.
  - DS_ACCELERATOR=cpu pip install --no-build-isolation deepspeed==0.15.4
  - FLASH_ATTENTION_SKIP_CUDA_BUILD=TRUE pip install --no-build-isolation flash-attn==2.7.4.post1
  - pip install --no-deps git+https://github.com/bfshi/scaling_on_scales
  - test -d RoboRefer || git clone https://github.com/Zhoues/RoboRefer.git
  - git -C RoboRefer checkout d97a995ad28376720a4c8beb64915c58ed16c844
  - pip install --no-deps -e RoboRefer
  - DS_ACCELERATOR=cpu python -c 'import flash_attn, llava.model.builder'
