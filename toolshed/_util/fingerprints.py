"""Short hashes that tell whether code or weights have changed. A copy or a `touch` changes none of them."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import json
import os
import re
import sys
import sysconfig
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from toolshed._util.operational import operational_names
from toolshed._util.redaction import is_secret

#: Larger files are sampled, so that a checkpoint of tens of gigabytes costs some megabytes of reading.
WHOLE_FILE_BYTES = 16 * 2**20
MAX_MODULES = 2000

_BLOCK_BYTES = 4096
_BLOCKS_PER_FILE = 512
_WEIGHTS = re.compile(
    r"(?!\.|optimizer|scheduler|rng_state|scaler|training_args)"  # a trainer's state, which no answer needs
    r".*\.(safetensors|bin|pt|pth|ckpt|gguf|onnx|npz|h5|msgpack|engine)"
)
_MODEL_FILES = re.compile(
    r"(?!\.)(.*(config|token|vocab|template|merges|toolshed).*\.(json|txt|ya?ml)|.*\.(jinja|model|py))"
)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
#: The parts of this library that compute a tool's results. The rest only carries calls.
_TOOL_PACKAGES = ("toolshed.tools.", "toolshed.geometry.", "toolshed.grasping.")


def code_fingerprints(thing: Any) -> dict[str, str]:
    """A hash for each module that a class or function is made of, by the module's name.

    Those are its own module, and the modules that this imports, directly or not, at the top or inside a
    function. Installed libraries are left out, except the package that holds `thing` itself.
    """
    while isinstance(thing, functools.partial):
        thing = thing.func
    thing = inspect.unwrap(thing)
    home = str(getattr(thing, "__module__", None) or type(thing).__module__)
    found: dict[str, str] = {}
    waiting, seen = [home], {home}
    while waiting and len(found) < MAX_MODULES:
        name = waiting.pop()
        path = _source_file(name)
        if path is None or (name != home and not _is_own(name, path, home)):
            continue
        source = path.read_bytes().replace(b"\r\n", b"\n")
        found[name] = _short_hash(source)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        imported = sorted(set(_imports(source, package)) - seen)
        seen.update(imported)
        waiting += imported
    return dict(sorted(found.items()))


def weights_fingerprint(path: str | os.PathLike[str]) -> str | None:
    """A hash of a file, or of a checkpoint's weights, configs and tokenizer. None if there are none here."""
    root = Path(os.path.expanduser(path))
    try:
        if root.is_file():
            return _file_fingerprint(root)
        files = list(root.iterdir())
        if not any(_WEIGHTS.fullmatch(file.name) for file in files):
            if not (root / "config.json").is_file():
                return None
            files += root.glob("[!.]*/*")  # a model with a folder for each part
        parts = sorted(
            (file.relative_to(root).as_posix(), _file_fingerprint(file))
            for file in files
            if (_WEIGHTS.fullmatch(file.name) or _MODEL_FILES.fullmatch(file.name)) and file.is_file()
        )
    except (OSError, ValueError):
        return None
    return _short_hash(json.dumps(parts).encode())


def argument_fingerprints(arguments: Mapping[str, Any]) -> dict[str, str]:
    """For each argument that names a file, a checkpoint's folder or a downloaded hub model: its hash."""
    found: dict[str, str] = {}
    for key, value in arguments.items():
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            found |= {f"{key}.{inner}": each for inner, each in argument_fingerprints(value).items()}
        elif isinstance(value, str | Path) and str(value) and not is_secret(key):
            found[str(key)] = weights_fingerprint(value) or _downloaded_revision(str(value)) or ""
    return {key: fingerprint for key, fingerprint in found.items() if fingerprint}


def tool_fingerprints(tool_class: type, args: Mapping[str, Any]) -> dict[str, str]:
    """Hashes of a tool's code, and of the files and weights that its constructor is given or defaults to."""
    defaults = {name: each.default for name, each in inspect.signature(tool_class).parameters.items()}
    on_disk = {name: value for name, value in defaults.items() if not is_hub_id(str(value))}
    skipped = operational_names(tool_class)
    given = {name: value for name, value in {**on_disk, **args}.items() if name not in skipped}
    # A worker has a main script of its own, so only the user's process can look at a class from theirs.
    modules = {} if tool_class.__module__ == "__main__" else code_fingerprints(tool_class)
    code = {f"code.{module}": each for module, each in modules.items()}
    return code | {f"files.{name}": each for name, each in argument_fingerprints(given).items()}


def is_hub_id(model: str) -> bool:
    return bool(_HUB_ID.fullmatch(model)) and not os.path.exists(model)


def _downloaded_revision(model: str) -> str | None:
    hub = sys.modules.get("huggingface_hub")  # whatever has loaded a hub model has imported it
    with contextlib.suppress(ValueError):
        config = hub.try_to_load_from_cache(model, "config.json") if hub and is_hub_id(model) else None
        return Path(config).parent.name[:12] if isinstance(config, str) else None
    return None


def _short_hash(data: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(data)[:12]


def _file_fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= WHOLE_FILE_BYTES:
            return _short_hash(file.read())
        starts = {(size - _BLOCK_BYTES) * n // _BLOCKS_PER_FILE for n in range(_BLOCKS_PER_FILE + 1)}
        state = xxhash.xxh3_64(str(size).encode())
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile):
            if path.suffix == ".safetensors":  # training may have changed one small tensor alone
                starts.update(_tensor_blocks(file, size))
            else:  # torch.save writes a zip file, which lists a checksum of every tensor
                state.update(repr([entry.CRC for entry in zipfile.ZipFile(file).infolist()]).encode())
        for start in sorted(starts):
            state.update(os.pread(file.fileno(), _BLOCK_BYTES, start))
    return state.hexdigest()[:12]


def _tensor_blocks(file: BinaryIO, size: int) -> Iterator[int]:
    """Where the first, middle and last block of each tensor of a safetensors file start."""
    header_bytes = int.from_bytes(file.read(8), "little")
    header = json.loads(file.read(min(header_bytes, size, 100 * 2**20)))
    header.pop("__metadata__", None)
    for tensor in header.values():
        start, end = (8 + header_bytes + offset for offset in tensor["data_offsets"])
        yield from (start, (start + end) // 2, max(start, end - _BLOCK_BYTES))


def _imports(source: bytes, package: str) -> Iterator[str]:
    """Every name in the source's import statements that could be a module, with the packages above it."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError):  # a helper that is imported late may be broken; its hash still counts
        return
    for node in nodes:
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = [f"{base}.{alias.name}" for alias in node.names]
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _source_file(name: str) -> Path | None:
    """A module's source. Nothing is imported to find it."""
    origin = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    if origin is None and (spec := _find_spec(name)) is not None:
        origin = spec.origin
    return Path(origin) if origin and origin.endswith(".py") and os.path.isfile(origin) else None


def _find_spec(name: str) -> importlib.machinery.ModuleSpec | None:
    package = name.rpartition(".")[0]
    with contextlib.suppress(ImportError, ValueError, KeyError):
        if not package:
            return importlib.util.find_spec(name)
        if (parent := _find_spec(package)) and parent.submodule_search_locations:
            # By its last name alone, since a full name would need the package to have been imported.
            folders = list(parent.submodule_search_locations)
            return importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], folders)
    return None


def _is_own(name: str, path: Path, home: str) -> bool:
    top = name.partition(".")[0]
    if top == "toolshed":
        return f"{name}.".startswith(_TOOL_PACKAGES) and name not in ("toolshed.tools", "toolshed.tools.base")
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    in_python = path.is_relative_to(sysconfig.get_path("stdlib"))
    return top == home.partition(".")[0] or not (installed or in_python)
