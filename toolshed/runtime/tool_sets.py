"""Tool sets, from a user's file or by name."""

from __future__ import annotations

import os
import sys
from importlib import resources
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolshed._util.documents import is_note, read_document
from toolshed._util.interpolation import limited_interpolation
from toolshed.errors import ConfigError, InputError, unknown


def load_tool_configs(source: str | os.PathLike[str]) -> dict[str, Any]:
    """What `start_toolkit` takes, from a JSON or YAML file, or from a tool set's name such as "demo".

    The names are those of `tools=` on the command line: the built-in sets, and those in
    `$TOOLSHED_CONFIG_DIR/tools`. A YAML file may build on sets, with `defaults: [demo, _self_]`.
    """
    path = Path(source).expanduser()
    if not path.exists() or path.is_dir():
        # The original's shipped files, such as configs/vision_full.json, are built-in sets here.
        name = path.stem if path.parent.name == "configs" and path.suffix == ".json" else str(source)
        if name not in (sets := _named_sets()):
            raise ConfigError(f"There is no file {path}. {unknown('tool set', name, sets)}")
        if name != str(source):
            name = f"original_{name}" if f"original_{name}" in sets else name  # where ours has other tools
            print(f"There is no file {path}; using the built-in tool set {name}.", file=sys.stderr)
        path = sets[name]
    try:
        configs: Any = _read(path)
        if path.suffix.lower() != ".json":
            with limited_interpolation():
                configs = OmegaConf.to_container(OmegaConf.create(configs), resolve=True)
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot read the tool set {path}: {error}") from None
    return {name: _without_notes(config) for name, config in _without_notes(configs).items()}


def _named_sets() -> dict[str, Path]:
    own = filter(None, os.environ.get("TOOLSHED_CONFIG_DIR", "").split(os.pathsep))
    folders = [*own, str(resources.files("toolshed.conf"))]
    found = {path.stem: path for each in folders for path in Path(each).expanduser().glob("tools/*.yaml")}
    return dict(sorted(found.items()))


def _read(path: Path) -> Any:
    configs = read_document(path, "tool set")
    if not isinstance(configs, dict) or not (configs or path.stem == "none"):
        raise InputError(f'{path} names no tools. It should look like {{"sam2": {{"num_actors": 1}}}}.')
    if not isinstance(configs.get("defaults"), list):
        return configs
    import hydra  # slow to import, and few files need it
    from hydra.core.config_store import ConfigStore

    from toolshed._util.config_files import hydra_configs

    # The file may lie anywhere, so Hydra gets it as a member of its `tools` group.
    with hydra_configs(), limited_interpolation():
        store = ConfigStore.instance()
        store.store("_file", configs, group="tools")
        try:
            return OmegaConf.to_container(hydra.compose(overrides=["+tools=_file"]).tools)
        finally:
            del store.repo["tools"]["_file.yaml"]


def _without_notes(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: value for key, value in config.items() if isinstance(value, dict) or not is_note(key)}
