# No model: answers in the right form without looking. The floor of a benchmark.
_target_: toolshed.pipelines.evaluate.policies.Guess
name: guess
