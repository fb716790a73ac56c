"""Runs `python -m MODULE OVERRIDES` in verl's environment, as far as a machine without GPUs can.

verl's own driver validates its config and connects to Ray. In place of its training loop, this has verl
reserve its cards, asks a task on each what it sees, writes that to `seen.json`, and leaves a fake checkpoint.
"""

import json
import os
import runpy
import socket
import sys
from pathlib import Path

import ray

connect = ray.init


def report(tools_yaml):
    """Runs in a worker of verl's cluster."""
    from toolshed.serving.http_client import RemoteToolkit
    from toolshed.tools_yaml import read_tools_yaml

    place = read_tools_yaml(tools_yaml).place
    schemas = RemoteToolkit(place.url, token_file=place.token_file).describe()["schemas"]
    return {
        "host": socket.gethostname(),
        "address": ray.util.get_node_ip_address(),
        "prefix": Path(sys.prefix).name,
        "cards": [os.environ.get(f"{vendor}_VISIBLE_DEVICES") for vendor in ("CUDA", "ROCR")],
        "nccl": os.environ["NCCL_SOCKET_IFNAME"],
        "functions": len(schemas),
    }


def probe(**options):
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
    from verl.single_controller.ray import ResourcePoolManager

    config = sys._getframe(1).f_locals["config"]
    connect(**options)
    cards = [config.trainer.n_gpus_per_node] * config.trainer.nnodes
    pools = ResourcePoolManager(resource_pool_spec={"all": cards}, mapping={})
    pools.create_resource_pool()  # verl's own count of the cluster's GPUs
    ask, tools = ray.remote(num_gpus=1)(report), config.actor_rollout_ref.rollout.multi_turn.tool_config_path
    answers = [
        ask.options(scheduling_strategy=PlacementGroupSchedulingStrategy(group)).remote(tools)
        for group in pools.resource_pool_dict["all"].get_placement_groups()
    ]
    seen = {"nodes": sorted(node["NodeManagerHostname"] for node in ray.nodes()), "workers": ray.get(answers)}
    checkpoints = Path(config.trainer.default_local_dir)
    (final := checkpoints / "global_step_1/actor/huggingface").mkdir(parents=True)
    (final / "model.safetensors").touch()
    (checkpoints / "latest_checkpointed_iteration.txt").write_text("1")
    Path("seen.json").write_text(json.dumps(seen))
    os._exit(0)


if __name__ == "__main__":
    ray.init = probe
    _, _, module, *sys.argv[1:] = sys.argv
    runpy.run_module(module, run_name="__main__", alter_sys=True)
