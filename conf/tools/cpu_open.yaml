# `cpu_zoe` with OWL-ViT, a detector that finds any object that you name.
defaults: [cpu_zoe, _self_]

detector:
  args: {model_id: google/owlvit-base-patch32}
