# No model: a script that answers the generated benchmark from the replies of tools=measuring.
_target_: toolshed.pipelines.evaluate.policies.Measure
name: measure
