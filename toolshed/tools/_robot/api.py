"""The client of a robot's HTTP API. It sends each request once, and loads no pickle."""

from __future__ import annotations

import contextlib
import http.client
import io
import json
import math
import os
import socket
import threading
import time
import zipfile
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from PIL import Image

from toolshed.errors import BadCall, ConfigError, InputError, ToolFault
from toolshed.geometry import Array, Camera
from toolshed.images import load_image

DEFAULT_PORT = 8765
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"
TOKEN_VARIABLE = "TOOLSHED_ROBOT_TOKEN"
MAX_REPLY_BYTES = 128 * 2**20


class ReplyLost(ToolFault):
    """A request went out and no answer of the robot's came back, so it may have been carried out."""


class RobotApi:
    """Requests to one robot. Redirects and proxy settings are not followed."""

    def __init__(self, url: str, token: str | None = None, read_timeout: float = 10.0) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except (ValueError, AttributeError):
            valid = False
        if not valid or parts.username or parts.query:
            raise ConfigError(f"Write robot_api_url as {DEFAULT_URL}, with any secret in the token setting.")
        self.url, self._parts = url.rstrip("/"), parts
        self._read_timeout = seconds("read_timeout", read_timeout)
        self._token = str(token or os.environ.get(TOKEN_VARIABLE, "")).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise ConfigError("The robot's token must be one line of ASCII text.")

    def image(self) -> Image.Image:
        try:
            return load_image(self._request("capture_image", None, self._read_timeout))
        except InputError as error:
            raise ToolFault(f"{self.url}/capture_image sent no usable picture. {error}") from None

    def depth(self) -> tuple[Array, Camera]:
        """The depth map in metres, and its camera: centred, unless the reply has `cx` and `cy`."""
        fields = self._fields("get_depth", self._request("get_depth", None, self._read_timeout))
        try:
            depth = np.asarray(fields["depth_map"], dtype=np.float32)
            width, height = (int(fields[name].item()) for name in ("width", "height"))
            focal = float(fields["focal_length_px"].item())
            defaults = {"fy": focal, "cx": width / 2, "cy": height / 2}
            fy, cx, cy = (
                float(np.asarray(fields.get(name, usual)).item()) for name, usual in defaults.items()
            )
            if depth.shape != (height, width):
                raise ValueError(f"depth_map has shape {depth.shape} for a {width}x{height} picture")
            return depth, Camera(focal, fy, cx, cy, width, height)
        except (KeyError, ValueError, TypeError, OverflowError) as error:
            raise ToolFault(
                f"{self.url}/get_depth must send depth_map, focal_length_px, width and height as plain "
                f"numbers, not pickled ({type(error).__name__}: {error})."
            ) from None

    def move(self, route: str, body: Mapping[str, Any], timeout: float) -> dict[str, Any]:
        """Ask for a motion. Gives `success`, `execution_time_s`, `image` (or None) and `message`."""
        fields = self._fields(route, self._request(route, body, timeout))
        success, took = fields.get("success"), fields.get("execution_time_s")
        if success is None or took is None or not all(_is_number(field) for field in (success, took)):
            raise ToolFault(
                f"{self.url}/{route} must send success and execution_time_s as plain numbers, not pickled. "
                "The motion's result is unknown."
            )
        message = fields.get("message", np.array(""))
        return {
            "success": bool(success.item()),
            "execution_time_s": float(took.item()),
            "image": _picture(fields.get("image")),
            "message": _brief(message.item()) if message.dtype.kind == "U" and message.size == 1 else "",
        }

    def _request(self, route: str, body: Mapping[str, Any] | None, timeout: float) -> bytes:
        kind = http.client.HTTPSConnection if self._parts.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        with contextlib.closing(kind(self._parts.netloc, timeout=self._read_timeout)) as connection:
            try:
                connection.connect()
            except OSError as error:
                raise ToolFault(
                    f"The robot at {self.url} cannot be reached ({error}); nothing was sent. Check "
                    "robot_api_url, or start the simulator with `python -m toolshed.sim`."
                ) from None
            # A socket's time-out starts again with each byte, so a timer bounds the whole exchange.
            connection.sock.settimeout(timeout)
            deadline, timer = (
                time.monotonic() + timeout,
                threading.Timer(timeout, _hang_up, [connection.sock]),
            )
            timer.start()
            try:
                connection.request(
                    "GET" if body is None else "POST",
                    f"{self._parts.path.rstrip('/')}/{route}",
                    None if body is None else json.dumps(body).encode(),
                    headers if body is None else headers | {"Content-Type": "application/json"},
                )
                with connection.getresponse() as response:
                    data = response.read(MAX_REPLY_BYTES + 1)
                    if time.monotonic() > deadline or (response.length and len(data) <= MAX_REPLY_BYTES):
                        raise http.client.IncompleteRead(data)
            except (OSError, http.client.HTTPException) as error:
                raise ReplyLost(
                    f"{self.url}/{route} gave no whole reply within {timeout:g} s ({type(error).__name__})."
                ) from None
            finally:
                timer.cancel()
        self._check_status(route, response.status, data, motion=body is not None)
        return data

    def _check_status(self, route: str, status: int, data: bytes, motion: bool) -> None:
        if len(data) > MAX_REPLY_BYTES:
            raise ToolFault(f"{self.url}/{route} sent more than the limit of {MAX_REPLY_BYTES >> 20} MB.")
        if status == 200:
            return
        said = _brief(data[:1000].decode(errors="replace"))
        if status in (400, 422) and motion:
            raise BadCall(f"The robot refused the motion: {said}")
        if status in (401, 403):
            raise ToolFault(f"The robot at {self.url} refused access. Set its token, or {TOKEN_VARIABLE}.")
        fault = ReplyLost if status in (502, 504) else ToolFault  # a gateway's answer, not the robot's
        raise fault(f"{self.url}/{route} answered {status}: {said}")

    def _fields(self, route: str, data: bytes) -> dict[str, Array]:
        """The arrays of an NPZ or JSON reply. Pickled entries are left out."""
        fields = {}
        try:
            if not data.startswith(b"PK"):
                return {name: np.asarray(value) for name, value in json.loads(data).items()}
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_REPLY_BYTES:
                    raise ValueError(f"it unpacks to more than {MAX_REPLY_BYTES >> 20} MB")
                for name in archive.namelist():
                    with archive.open(name) as file, contextlib.suppress(ValueError):
                        fields[name.removesuffix(".npy")] = np.lib.format.read_array(file, allow_pickle=False)
        except Exception as error:  # each decoder has exceptions of its own
            raise ToolFault(f"The reply of {self.url}/{route} is no readable NPZ or JSON: {error}") from None
        return fields


def seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise ConfigError(f"{name} is {value!r}; give a number of seconds above 0.")
    return float(value)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _is_number(field: Array) -> bool:
    return field.size == 1 and field.dtype.kind in "biuf" and bool(np.isfinite(field).all())


def _brief(text: str) -> str:
    return " ".join(text.split())[:300]


def _picture(field: Array | None) -> Image.Image | None:
    """The picture in a motion's reply, as pixels or as a file's bytes. A bad one does not undo the motion."""
    if field is not None:
        with contextlib.suppress(ValueError, TypeError):
            if field.ndim < 2:
                return load_image(field.tobytes())
            return Image.fromarray(field.astype(np.uint8)).convert("RGB")
    return None
