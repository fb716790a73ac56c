"""A named server's folder, which every host that shares `$TOOLSHED_HOME` can read.

server.json       what was started, and as which process or Slurm job
connection.json   where it listens; there only while it is ready
token             what a client must know
tools.yaml        its functions, for trainers that find it by name
tools-http.yaml   the same, for trainers that reach it over HTTP, with the token in http-token
agent.py          OpenRLHF's agent file for tools-http.yaml
changed-tools     for a Slurm job whose tools were changed, those that it starts with after a requeue
stopped           why it stopped
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from toolshed._util.home import home
from toolshed.errors import ConfigError, StartError, unknown
from toolshed.runtime.cluster.slurm import JobState, job_states

_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


@dataclass(frozen=True)
class Health:
    state: Literal["ready", "starting", "stopping", "stopped"]
    detail: str = ""


class ServerRecord:
    def __init__(self, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ConfigError(
                f"{name[:80]!r} cannot name a server. Use up to 64 letters, digits, _, . and -."
            )
        self.name = name
        self.folder = home() / "servers" / name
        self.info_path = self.folder / "server.json"
        self.connection_path = self.folder / "connection.json"
        self.token_path = self.folder / "token"
        self.tools_yaml_path = self.folder / "tools.yaml"
        self.http_yaml_path = self.folder / "tools-http.yaml"
        self.http_token_path = self.folder / "http-token"
        self.agent_path = self.folder / "agent.py"
        self.changed_tools_path = self.folder / "changed-tools"
        self.stopped_path = self.folder / "stopped"

    @classmethod
    def all(cls) -> list[ServerRecord]:
        return [cls(path.parent.name) for path in sorted(home().glob("servers/*/server.json"))]

    @classmethod
    def find(cls, name: str) -> ServerRecord | None:
        with contextlib.suppress(OSError):  # a home that cannot be made holds no server
            if _NAME.fullmatch(name) and cls(name).info():
                return cls(name)
        return None

    @classmethod
    def ever_started(cls, name: str) -> ServerRecord | None:
        """As `find`, but also in the moment when `toolshed serve` has cleared the record to start anew."""
        with contextlib.suppress(OSError):
            if _NAME.fullmatch(name) and cls(name).folder.is_dir():
                return cls(name)
        return None

    @classmethod
    def named(cls, name: str) -> ServerRecord:
        record = cls.find(name)
        if record is None:
            known = unknown("server", name, (each.name for each in cls.all()))
            raise ConfigError(
                f"{known} Servers are listed in {home()}; `toolshed serve name=NAME` starts one."
            )
        return record

    def info(self) -> dict[str, Any]:
        return _read(self.info_path)

    def connection(self) -> dict[str, Any]:
        return _read(self.connection_path)

    def token(self) -> bytes:
        try:
            return self.token_path.read_bytes().strip()
        except OSError as error:
            raise StartError(f"Cannot read the token of the server {self.name!r}: {error}") from error

    def mark_stopped(self, reason: str) -> None:
        """The first reason stands."""
        with contextlib.suppress(FileExistsError), self.stopped_path.open("x") as file:
            file.write(reason)
        self.connection_path.unlink(missing_ok=True)

    def process(self) -> psutil.Process | None:
        """A local server's process, if it runs on this host."""
        info = self.info()
        with contextlib.suppress(psutil.Error):
            if info.get("host") == socket.gethostname():
                process = psutil.Process(info["pid"])
                if abs(process.create_time() - info["born"]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                    return process
        return None

    def job_state(self) -> JobState:
        info = self.info()
        return job_states(Path(info["submission"])).get(info["job"], JobState())

    def health(self) -> Health:
        info, connection = self.info(), self.connection()
        with contextlib.suppress(FileNotFoundError):
            if reason := self.stopped_path.read_text():
                return Health("stopped", reason)
        if "job" in info:
            with contextlib.suppress(ConfigError, StartError):  # no word from Slurm: go by the files
                job = self.job_state()
                detail = f"job {info['job']}, {job}"
                if job.ended:
                    return Health("stopped", detail)
                if job.state == "COMPLETING":  # Slurm may yet requeue it
                    return Health("stopping", detail)
                return Health("ready" if connection and job.state == "RUNNING" else "starting", detail)
        elif info.get("host") == socket.gethostname() and self.process() is None:
            return Health("stopped", "its process has ended")
        where = f"job {info['job']}" if "job" in info else f"process {info.get('pid')} on {info.get('host')}"
        return Health("ready" if connection else "starting", where)


def write_token(path: Path, token: str | bytes) -> None:
    """Replace the file with one that only this user can read."""
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(token.encode() if isinstance(token, str) else token)


def _read(path: Path) -> dict[str, Any]:
    try:
        os.listdir(path.parent)  # makes NFS forget that the file was missing
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (ValueError, TypeError) as error:
        raise StartError(f"{path} is damaged ({error}). Delete it, and start the server again.") from error
