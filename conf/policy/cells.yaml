# A script that answers data=generated_views by writing cells. It needs pipeline.interface=code.
_target_: toolshed.pipelines.evaluate.cell_policy.WriteCells
name: cells
