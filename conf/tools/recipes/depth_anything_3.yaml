# ByteDance's Depth Anything 3, which needs NumPy 1. Its package imports addict without declaring it.
requirements: [torch, torchvision, numpy<2, opencv-python-headless<4.12, addict, e3nn, einops, evo,
  huggingface-hub, imageio, matplotlib, moviepy==1.0.3, omegaconf, pillow-heif, plyfile, pycolmap, safetensors,
  tqdm, trimesh]
commands:
  - test -d Depth-Anything-3 || git clone https://github.com/ByteDance-Seed/Depth-Anything-3.git
  - git -C Depth-Anything-3 checkout 2c21ea849ceec7b469a3e62ea0c0e270afc3281a
  - pip install --no-deps -e Depth-Anything-3
  - python -c 'from depth_anything_3.api import DepthAnything3'
