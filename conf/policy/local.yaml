# A transformers image-text model in the pipeline's own process.
_target_: toolshed.agent.providers.local.LocalProvider
name: local
model: Qwen/Qwen2.5-VL-3B-Instruct # a hub id or a folder
dtype: null # by default the checkpoint's on a GPU, float32 on a CPU
device: null
max_tokens: 1024 # a turn
temperature: 0.0
tools_prompt: null # your own text about the tools, with {tools} where the schemas go
options: {} # top_p, top_k, min_p, repetition_penalty, seed, stop
processor_options: {} # such as {max_pixels: 262144}
batch_size: 1 # waiting turns that are generated together
gpus: null # 1 keeps a card for it alone; by default a Slurm job asks for one unless device is cpu
