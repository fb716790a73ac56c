# For verl, add these overrides. Its defaults cut replies to 256 characters and drop parallel calls.
#   actor_rollout_ref.rollout.agent.default_agent_loop=toolshed_agent
#   actor_rollout_ref.rollout.multi_turn.enable=true
#   actor_rollout_ref.rollout.multi_turn.tool_config_path=THIS_FILE
#   actor_rollout_ref.rollout.multi_turn.max_assistant_turns=8
#   actor_rollout_ref.rollout.multi_turn.max_parallel_calls=8
#   actor_rollout_ref.rollout.multi_turn.max_tool_response_length=2048
#   reward.custom_reward_function.path=pkg://toolshed.integration.verl
#   reward.custom_reward_function.name=compute_score
# For OpenRLHF, add --data.max_images_per_prompt 16, leave out --data.apply_chat_template,
# and give --train.agent_func_path a .py file with these lines.
#   from toolshed.integration.openrlhf import executor_for
#   AgentExecutor = executor_for('THIS_FILE')
tools:
- class_name: toolshed.integration.verl.ToolshedMethodTool
  config:
    type: native
    router_name: lab
    namespace: toolshed
    function_name: sam2.segment_from_point
    timeout: 30
    project_name: spatial
    experiment_name: first
  tool_schema:
    type: function
    function:
      name: sam2.segment_from_point
      description: "Segment the object under one point.\n\nGives the mask's predicted\
        \ IoU, a quality score from 0 to 1.\nReturns the image with the mask in green\
        \ and the point in red.\nStores the boolean height x width mask as $segmentation_mask."
      parameters:
        type: object
        properties:
          x:
            type: number
            description: The point's distance from the left, as a fraction of the
              width, from 0 to 1.
          y:
            type: number
            description: The point's distance from the top, as a fraction of the height,
              from 0 to 1.
          image_index:
            type: integer
            description: 'Which image to use, counted from 0: the input images, then
              those that tools returned.'
        required:
        - x
        - y
        - image_index
- class_name: toolshed.integration.verl.ToolshedCodeTool
  config:
    type: native
    router_name: lab
    namespace: toolshed
    timeout: 30
    project_name: spatial
    experiment_name: first
  tool_schema:
    type: function
    function:
      name: execute_python
      description: Run Python code. The tools are methods of `toolkit`, and NumPy
        is `np`.
      parameters:
        type: object
        properties:
          code:
            type: string
            description: The code to run.
        required:
        - code
