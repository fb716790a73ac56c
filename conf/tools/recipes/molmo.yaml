# Molmo brings its own code, which is written for this transformers and names tensorflow among its imports.
requirements: [torch==2.5.1, torchvision==0.20.1, transformers==4.45.2, accelerate, bitsandbytes, einops,
  tensorflow-cpu]
commands:
  - python -c 'import accelerate, einops, tensorflow, torchvision; from transformers import GenerationMixin as G; G._extract_past_from_model_output'
