"""Hydra's composition over the built-in config folder and users' own, through its plug-in interface."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import hydra
import yaml
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from toolshed._util.documents import decode_text, read_document
from toolshed.errors import ConfigError

_lock = threading.Lock()  # Hydra's state is global


@contextlib.contextmanager
def hydra_configs(folders: Sequence[str] = ()) -> Iterator[ConfigLoader]:
    """Inside, `hydra.compose` searches the built-in configs, then `folders`, then `$TOOLSHED_CONFIG_DIR`.

    A program that uses Hydra itself gets its own instance back afterwards.
    """
    named = filter(None, [*folders, *os.environ.get("TOOLSHED_CONFIG_DIR", "").split(os.pathsep)])
    with _lock:
        Plugins.instance().register(_FolderSource)
        Plugins.instance().register(_UsersFolders)
        _UsersFolders.folders = [Path(folder).expanduser().absolute() for folder in named]
        outer, outer_version = GlobalHydra.instance().hydra, hydra.version.getbase()
        GlobalHydra.instance().clear()
        try:
            hydra.initialize_config_module("toolshed.conf", version_base="1.3")
            yield GlobalHydra.instance().config_loader()
        except RecursionError:
            raise ConfigError("A config file includes itself. Take it out of its `defaults`.") from None
        except (HydraException, yaml.YAMLError, OmegaConfBaseException) as error:
            raise ConfigError(
                f"Cannot compose the config: {error} {error.__cause__ or ''}".strip()
            ) from error
        finally:
            _UsersFolders.folders = []
            GlobalHydra.instance().hydra = outer
            hydra.version.VersionBase.instance().version_base = outer_version


class _UsersFolders(SearchPathPlugin):
    folders: Sequence[Path] = ()

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            search_path.append("user", f"{_FolderSource.scheme()}://{folder}")


class _FolderSource(ConfigSource):
    """Like Hydra's `file://`, but with the encodings and the size limits of `read_document`."""

    @staticmethod
    def scheme() -> str:
        return "toolshed"

    def load_config(self, config_path: str) -> ConfigResult:
        file = self._file(config_path)
        if not isinstance(read_document(file, "config", may_be_empty=True) or {}, dict | list):
            raise ConfigError(f"{file} should hold keys and values.")
        text = decode_text(file.read_bytes())  # parsed again by OmegaConf, which leaves a prompt's tabs alone
        return ConfigResult(
            self.provider, self.full_path(), OmegaConf.create(text), self._get_header_dict(text)
        )

    def available(self) -> bool:
        return self.is_group("")

    def is_group(self, config_path: str) -> bool:
        return os.path.isdir(Path(self.path, config_path))

    def is_config(self, config_path: str) -> bool:
        return os.path.isfile(self._file(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names: list[str] = []
        for name in os.listdir(Path(self.path, config_path)):
            self._list_add_result(names, os.path.join(config_path, name), name, results_filter)
        return sorted(set(names))

    def _file(self, config_path: str) -> Path:
        return Path(self.path, config_path.removesuffix(".yaml") + ".yaml")
