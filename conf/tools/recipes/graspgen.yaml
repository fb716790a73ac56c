# NVIDIA's GraspGen. Its torch has wheels for Python 3.11 at most, and its kernels need nvcc of CUDA 12.
requirements: [torch==2.1.0, torchvision==0.16.0, numpy==1.26.4, setuptools<78, wheel, diffusers==0.11.1,
  huggingface-hub==0.25.2, timm==1.0.15, trimesh==4.5.3, yourdfpy==0.0.56, spconv-cu120, addict, h5py,
  imageio, matplotlib, meshcat, ninja, omegaconf, opencv-python-headless, scikit-learn,
  "scene-synthesizer[recommend]", pyrender, viser, webdataset, tqdm]
commands:
  - >-
    python -c 'import sys, torch.utils.cpp_extension as e; sys.exit(0 if e.CUDA_HOME else
    "GraspGen compiles CUDA kernels. Put nvcc of CUDA 12 on PATH, or set CUDA_HOME, and run this again.")'
  - pip install --only-binary torch-scatter,torch-cluster torch-scatter torch-cluster -f https://data.pyg.org/whl/torch-2.1.0+cu121.html
  - test -d GraspGen || git clone https://github.com/NVlabs/GraspGen.git
  - git -C GraspGen checkout a56d518f3b76ea2a432b5b838b3c68027d29be49
  - pip install --no-deps -e GraspGen
  # Without a list, torch asks the machine's card what to compile for, and a login node has none.
  - >-
    test -n "$TORCH_CUDA_ARCH_LIST" || export TORCH_CUDA_ARCH_LIST='7.0;7.5;8.0;8.6;8.9;9.0+PTX';
    pip install --no-build-isolation GraspGen/pointnet2_ops
  - python -c 'import torch, pointnet2_ops._ext, grasp_gen.grasp_server'
