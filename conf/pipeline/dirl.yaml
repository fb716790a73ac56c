# Its settings are under `recipe`; see dirl.yaml in the folder above.
_target_: toolshed.pipelines.dirl.Dirl
