# Evaluation in which each question about a grasp becomes an order to the mock robot.
defaults:
  - eval
  - _self_

_target_: toolshed.pipelines.evaluate.mock_robot.MockRobotEval
limits:
  max_turns: 20 # the original's
