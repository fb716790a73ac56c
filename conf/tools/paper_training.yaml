# The 11 functions on a node of eight 80 GB cards. Each replica gets about a quarter more memory than in paper_11.
defaults:
  - paper_11
  - _self_

roborefer: {num_actors: 12, gpu_memory_gb: 26}
vlm: {num_actors: 3, gpu_memory_gb: 26}
sam2: {num_actors: 8, gpu_memory_gb: 4}
depth_estimator: {num_actors: 8, gpu_memory_gb: 16}
grasp_generator: {num_actors: 6, gpu_memory_gb: 10}
bounding_box: {num_actors: 4}
vision_ops: {num_actors: 4}
