"""Running each node's part of a job in a container, by pyxis (a plug-in of srun) or by Apptainer."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from toolshed._util.home import home
from toolshed.errors import ConfigError
from toolshed.runtime.cluster.slurm import slurm

from ..config.settings import Settings
from ..running.sweep import RunPart

_APPTAINER_SCHEMES = ("docker://", "oras://", "library://")


@dataclass(frozen=True)
class Container:
    runtime: str
    image: str
    mounts: tuple[str, ...]  # each as SOURCE:TARGET or SOURCE:TARGET:FLAGS, which both runtimes take
    arguments: tuple[str, ...]
    python: str
    has_gpus: bool

    @classmethod
    def of(cls, cluster: Settings, gpus: int) -> Container | None:
        if not (image := cluster["container"]):
            for key in ("container_runtime", "container_mounts", "container_args", "container_python"):
                if cluster[key]:
                    raise ConfigError(f"cluster.{key} is set, but no image is. Add cluster.container=IMAGE.")
            return None
        path = Path(image).expanduser().absolute()
        is_path = "://" not in image and (
            image.startswith(("/", "./", "../", "~")) or image.endswith((".sif", ".sqsh", ".squashfs"))
        )
        if is_path and not path.exists():
            raise ConfigError(f"cluster.container is {path}, which does not exist.")
        for_apptainer = image.endswith(".sif") or image.startswith(_APPTAINER_SCHEMES)
        return cls(
            cluster["container_runtime"]
            or ("apptainer" if for_apptainer or (is_path and path.is_dir()) else "pyxis"),
            str(path) if is_path else image,  # to pyxis, a bare file name is an image on Docker Hub
            tuple(map(_mount, cluster["container_mounts"])),
            tuple(cluster["container_args"]),
            cluster["container_python"] or "python3",
            bool(gpus),
        )

    def require_runtime(self) -> None:
        """sbatch does not look at srun's options. Apptainer is not sought: `cluster.setup` may load it."""
        if self.runtime == "pyxis" and "--container-image" not in slurm("srun", "--help"):
            raise ConfigError(
                f"This site's srun has no pyxis plug-in, which would run {self.image}. For Apptainer, "
                "give cluster.container a .sif file or a docker:// address."
            )

    def command(self, folders: Iterable[Path]) -> list[str]:
        """What goes between srun's own arguments and Python's. `folders` are mounted where they are."""
        targets = [Path(mount.split(":")[1]) for mount in self.mounts]
        mounts = ",".join([*(f"{path}:{path}" for path in _outermost(folders, targets)), *self.mounts])
        if self.runtime == "pyxis":
            own = {"image": self.image, "mounts": mounts, "workdir": os.getcwd()}
            return [
                *(f"--container-{key}={value}" for key, value in own.items()),
                *self.arguments,
                self.python,
            ]
        flags = [*["--nv"] * self.has_gpus, f"--bind={mounts}", f"--pwd={os.getcwd()}", *self.arguments]
        return [self.runtime, "exec", *flags, self.image, self.python]


def folders_to_mount(root: Path, tasks: Sequence[RunPart]) -> set[Path]:
    """What any job reads and writes: the working folder, its outputs and data, and the user's caches."""
    optional = [_hub_home()]
    for given in {(task.settings["data"] or {}).get("path") for task in tasks} - {None, ""}:
        path = Path(str(given)).expanduser().absolute()
        optional.append(path.parent if path.is_file() else path)  # a table's images lie beside it
    needed = {Path.cwd(), root, home(), *(task.out for task in tasks)}
    needed |= {Path(task.settings["cluster"]["tmp_dir"]) for task in tasks}
    # The preflight's job tries to write where the run that it checks will, which is beside its own folder.
    needed |= {task.out.parent for task in tasks if "checked" in (task.settings["pipeline"] or {})}
    return needed | {path for path in optional if path.is_dir()}


def exports() -> list[str]:
    """Shell lines that name the mounted caches, since a container may have another $HOME."""
    caches = {"TOOLSHED_HOME": home()} | ({"HF_HOME": _hub_home()} if _hub_home().is_dir() else {})
    return [f"export {name}={shlex.quote(str(path))}" for name, path in caches.items()]


def _hub_home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("HF_HOME") or cache / "huggingface").expanduser().absolute()


def _mount(given: str) -> str:
    if not (found := re.fullmatch(r"([^:,\n]+)(?::(/[^:,\n]*)(:[\w+-]+)?)?", given)):
        raise ConfigError(
            f"cluster.container_mounts has {given!r}. Write a list of PATH, PATH:/TARGET or PATH:/TARGET:ro."
        )
    source = Path(found[1]).expanduser().absolute()
    return f"{source}:{found[2] or source}{found[3] or ''}"


def _outermost(folders: Iterable[Path], taken: Sequence[Path]) -> list[Path]:
    """Those that lie in no other. A link's target is one too, or the link would lead nowhere."""
    paths = {form for path in folders for form in (Path(os.path.normpath(path)), path.resolve())} - {
        Path("/")
    }
    kept = sorted(path for path in paths if path not in taken and paths.isdisjoint(path.parents))
    for path in kept:
        if re.search(r"[:,\n]", str(path)):
            raise ConfigError(f"A container cannot mount {path}. Use a folder without : or , in its path.")
    return kept
