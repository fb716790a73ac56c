# Find, segment and measure the objects in each image; see docs/annotate.md.
_target_: toolshed.pipelines.annotate.Annotate

labels: null      # what to look for, such as [cup, chair]; null is all that the detector knows
min_score: 0.0    # on top of the detector's own threshold, tools.detector.args.threshold
max_objects: 50   # in one image, the most confident first
detector: null    # the tool that finds objects; null is the first of detector, roborefer and vlm
working_pixels: 4000000  # the tools get a copy of a larger photo, scaled down to this

in_process: null  # whether the tools run in this process, without Ray; null is true for built-in ones on a CPU
concurrency: 8    # images in flight
retries: 2        # reruns of an image after a fault
repeat_side_effects: false  # whether a resume repeats a failed image that may have moved a robot

# Used when `policy` is a model; see docs/agent.md.
agent:
  instruction: null
  schema: null    # a JSON Schema, inline or as a file's path; null is a list of objects
  system_prompt: null
  hide_tool_images: false
  max_turns: 12
  max_calls_per_turn: 8
  max_reply_chars: 4096
  max_total_tokens: null
  max_image_pixels: 2000000
  max_total_pixels: 64000000
