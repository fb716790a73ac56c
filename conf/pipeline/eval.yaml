_target_: toolshed.pipelines.evaluate.Eval
repeats: 1 # samples a question; more than one gives pass@k
seed: 0 # from which each sample's own seed comes
system_prompt: null # null keeps the checkpoint's own, else each row's; '' sends none
interface: null # code has the model write one cell of Python a turn; null keeps the checkpoint's, else calls
functions: null # those that the model is offered, such as [roborefer.detect_one]; null is all
check_schemas: true # refuse tools whose schemas differ from those that a checkpoint was trained with
checkpoint_prompt: null # false ignores the prompt in a checkpoint's toolshed.json
stop: null # the strings that end a turn; null keeps the checkpoint's, else ['</answer>']
hide_tool_images: false
replay: null # a run folder, whose recorded tool results answer the same calls
limits: # the paper's. One that is left as it is here gives way to the checkpoint's.
  max_turns: 8
  max_calls_per_turn: 8
  max_reply_chars: 2048
  max_total_tokens: null
  max_image_pixels: 2000000
concurrency: 16 # samples in flight
retries: 2 # reruns of a sample after a fault
repeat_side_effects: false # whether a resume runs a failed sample again after it has had an outside effect
