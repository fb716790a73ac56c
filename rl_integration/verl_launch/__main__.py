"""verl's `main_ppo`, with Ray's outside contacts off."""

import runpy

from toolshed.runtime.cluster.ray_internals import silence_ray

if __name__ == "__main__":
    silence_ray(also=["start_monitor"])
    runpy.run_module("verl.trainer.main_ppo", run_name="__main__", alter_sys=True)
