"""NVIDIA's GraspGen as a back end. It needs its own environment, its weights and a CUDA GPU."""

from __future__ import annotations

import importlib
from pathlib import Path

import numpy as np
import yaml

from toolshed._util.host.cuda import unusable_card
from toolshed.errors import ConfigError, MissingExtra, StartError, require
from toolshed.geometry import Array
from toolshed.grasping.candidates import Candidates
from toolshed.grasping.gripper import transform
from toolshed.grasping.view import View

#: About as many points as GraspGen was trained on. Its outlier filter needs memory for their square.
MAX_POINTS = 3500
KEEP = 100
REPOSITORY = "adithyamurali/GraspGenModels"
FRANKA = "checkpoints/graspgen_franka_panda.yml"
_WITHOUT_IT = "or set backend: antipodal for the planner that needs no model"


def published_name(gripper_config: str) -> str | None:
    """The file of GraspGen's repository that a setting means, or None if it means a file of the user's."""
    path = Path(gripper_config).expanduser()
    if path.parts[-3:] == (
        "toolshed",
        "tools",
        Path(FRANKA).name,
    ):  # as the original Toolshed's configs have it
        return FRANKA
    is_published = path.parent == Path("checkpoints") and path.match("graspgen_*.yml")
    return path.as_posix() if is_published and not path.is_file() else None


def gripper_file(gripper_config: str) -> Path:
    """A gripper's YAML file, with its two checkpoints beside it. Published ones come from the hub's cache."""
    if (name := published_name(gripper_config)) is None:
        if not (path := Path(gripper_config).expanduser()).is_file():
            raise ConfigError(
                f"gripper_config {path.absolute()} is no file. Name one of {REPOSITORY} on the hub, "
                f"such as {FRANKA}, {_WITHOUT_IT}."
            )
        return path
    download = require("huggingface_hub", "vision").hf_hub_download
    try:
        path = Path(download(REPOSITORY, name))
        config = yaml.safe_load(path.read_bytes())
        for part in ("eval", "discriminator"):
            download(REPOSITORY, f"checkpoints/{config[part]['checkpoint']}")
    except Exception as error:  # the hub's errors share no base class
        raise StartError(
            f"Cannot get {name} and its weights from {REPOSITORY}. Run `toolshed download` where the hub "
            f"can be reached, give gripper_config a copy of your own, {_WITHOUT_IT}. Cause: {error}"
        ) from error
    return path


class GraspGen:
    def __init__(self, gripper_config: str, samples: int, has_gripper_sizes: bool) -> None:
        if not published_name(gripper_config):
            gripper_file(gripper_config)  # a wrong path is told first, and a download comes last
        try:
            server = importlib.import_module("grasp_gen.grasp_server")
        except ImportError as error:
            raise MissingExtra(
                f"GraspGen cannot be imported ({error}). Build its environment with `toolshed env create "
                f"grasp_generator`, {_WITHOUT_IT}."
            ) from error
        self._torch = importlib.import_module("torch")
        if not self._torch.cuda.is_available():
            no_card = "GraspGen needs a CUDA GPU. Give grasp_generator resources.num_gpus above 0"
            raise ConfigError(unusable_card(self._torch) or f"{no_card}, {_WITHOUT_IT}.")
        path = gripper_file(gripper_config)
        config = server.load_grasp_cfg(str(path))
        if config.data.gripper_name != "franka_panda" and not has_gripper_sizes:
            raise ConfigError(
                f"{path} is for the gripper {config.data.gripper_name}. Give its sizes in the gripper "
                "setting; otherwise collisions would be checked for a Franka hand."
            )
        self._sampler, self._samples = server.GraspGenSampler(config), samples
        files = [path, Path(config.eval.checkpoint), Path(config.discriminator.checkpoint)]
        self.version = " ".join(
            f"{file.name}:{file.stat().st_size}:{file.stat().st_mtime_ns}" for file in files
        )

    def propose(self, view: View, rng: np.random.Generator) -> Candidates:
        points = transform(view.to_camera, rng.permutation(view.target)[:MAX_POINTS])
        self._torch.manual_seed(int(rng.integers(2**31)))
        grasps, confidences = self._sampler.run_inference(  # a static method, which takes the sampler
            np.ascontiguousarray(points, dtype=np.float32),
            self._sampler,
            grasp_threshold=-1.0,
            num_grasps=self._samples,
            topk_num_grasps=KEEP,
            min_grasps=1,
            remove_outliers=False,  # done already; its filter empties a cloud that is sparse or far away
        )
        poses = grasps.cpu().numpy().astype(np.float64).reshape(-1, 4, 4)
        return Candidates(np.linalg.inv(view.to_camera) @ poses, confidences.cpu().numpy().astype(np.float64))

    def confidence(self, view: View, survivors: Candidates, clearance: Array) -> Array:
        return survivors.scores
