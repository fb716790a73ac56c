# For the tools whose models are part of transformers. Each recipe ends with its import test.
requirements: [torch, torchvision, transformers>=5, timm]
commands:
  - python -c 'import torch, torchvision, timm; from transformers import AutoProcessor, Sam2Model'
