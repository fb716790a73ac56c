"""Runs `python -m MODULE OVERRIDES` in verl's environment up to where verl would start Ray and use GPUs.

By then verl has composed and validated its config. In Ray's place this builds verl's own objects from that
config, notes what they hold in `seen.json`, and leaves a fake checkpoint.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import ray


def probe(**ray_options):
    from verl.tools.tool_registry import initialize_tools_from_config
    from verl.trainer.ppo.utils import create_rl_dataset
    from verl.utils.config import omega_conf_to_dataclass
    from verl.workers.engine.fsdp.transformer_impl import FSDPEngine

    config = sys._getframe(1).f_locals["config"]
    workers = config.actor_rollout_ref
    actor, rollout, model = (omega_conf_to_dataclass(workers[key]) for key in ("actor", "rollout", "model"))
    first_rank = SimpleNamespace(get_coordinate=lambda: [0])
    engine = SimpleNamespace(model_config=model, engine_config=actor.engine, device_mesh=first_rank)
    engine.use_remove_padding, engine.ulysses_sequence_parallel_size = False, 1
    weights = dict(FSDPEngine._build_module(engine).named_parameters())
    row = create_rl_dataset(config.data.train_files, config.data, model.tokenizer, model.processor)[0]
    tools = initialize_tools_from_config(rollout.multi_turn.tool_config_path)
    seen = {
        "ray": ray_options["address"],
        "cards": os.environ["CUDA_VISIBLE_DEVICES"],
        "batch": [config.data.train_batch_size, rollout.n, actor.ppo_mini_batch_size],
        "actor": [actor.optim.lr, actor.kl_loss_coef, actor.use_kl_loss, actor.engine.use_orig_params],
        "frozen": sorted({name.split(".")[1] for name in weights if not weights[name].requires_grad}),
        "trained": sorted({name.split(".")[1] for name in weights if weights[name].requires_grad}),
        "parts": [part["type"] for part in row["raw_prompt"][1]["content"]],
        "tools": [tool.name for tool in tools],
    }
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
