"""NVIDIA's GraspGen as a back end. It needs its own environment, its weights and a CUDA GPU."""

from __future__ import annotations

import importlib
from pathlib import Path

import numpy as np

from toolshed.errors import ConfigError, MissingExtra
from toolshed.geometry import Array
from toolshed.grasping.candidates import Candidates
from toolshed.grasping.gripper import transform
from toolshed.grasping.view import View

#: About as many points as GraspGen was trained on. Its outlier filter needs memory for their square.
MAX_POINTS = 3500
KEEP = 100


class GraspGen:
    def __init__(self, gripper_config: str, samples: int, has_gripper_sizes: bool) -> None:
        path = Path(gripper_config).expanduser()
        if not path.is_file():
            raise ConfigError(
                f"gripper_config {path.absolute()} is no file. Download the checkpoints folder of "
                "huggingface.co/adithyamurali/GraspGenModels, or leave gripper_config out to use the "
                "antipodal planner."
            )
        try:
            server = importlib.import_module("grasp_gen.grasp_server")
        except ImportError as error:
            raise MissingExtra(
                f"GraspGen cannot be imported ({error}). Build its environment with `toolshed env create "
                "grasp_generator`, or leave gripper_config out to use the antipodal planner."
            ) from error
        self._torch = importlib.import_module("torch")
        config = server.load_grasp_cfg(str(path))
        if config.data.gripper_name != "franka_panda" and not has_gripper_sizes:
            raise ConfigError(
                f"{path} is for the gripper {config.data.gripper_name}. Give its sizes in the gripper "
                "setting; otherwise collisions would be checked for a Franka hand."
            )
        if not self._torch.cuda.is_available():
            raise ConfigError("GraspGen needs a CUDA GPU. Give grasp_generator resources.num_gpus above 0.")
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
