"""The robot's HTTP API, served from a simulator."""

from __future__ import annotations

import contextlib
import hmac
import io
import ipaddress
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from toolshed.errors import BadCall, ConfigError, StartError, require
from toolshed.sim.hand import Motion
from toolshed.sim.simulator import Simulator
from toolshed.tools._robot.api import TOKEN_VARIABLE
from toolshed.tools._robot.safety import picture_point, rigid_pose, space_point

require("fastapi", "sim")
require("uvicorn", "sim")
import uvicorn  # noqa: E402
from fastapi import Depends, FastAPI, HTTPException, Request, Response  # noqa: E402
from fastapi.concurrency import run_in_threadpool  # noqa: E402
from fastapi.responses import PlainTextResponse  # noqa: E402

MAX_BODY_BYTES = 64 * 1024


def create_app(simulator: Simulator, token: str | None = None) -> FastAPI:
    async def admit(request: Request) -> None:
        if token:
            if not hmac.compare_digest(
                request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()
            ):
                raise HTTPException(401, "Send the header 'Authorization: Bearer TOKEN'.")
        elif not _is_loopback(request.url.hostname or ""):  # a web page that has pointed its name here
            raise HTTPException(403, "Without a token, the simulator answers only as localhost.")

    app = FastAPI(dependencies=[Depends(admit)], openapi_url=None)
    app.add_exception_handler(BadCall, lambda _, error: PlainTextResponse(str(error), 400))
    moving = threading.Lock()

    @app.get("/capture_image")
    def capture_image() -> Response:
        file = io.BytesIO()
        simulator.image().save(file, "PNG", compress_level=1)
        return Response(file.getvalue(), media_type="image/png")

    @app.get("/get_depth")
    def get_depth() -> Response:
        depth, camera = simulator.depth()
        centre = {"cx": camera.cx, "cy": camera.cy}
        return _npz(
            depth_map=depth, focal_length_px=camera.fx, width=camera.width, height=camera.height, **centre
        )

    def act(motion: Callable[[Any], Motion], value: Any) -> Response:
        if not moving.acquire(blocking=False):
            raise HTTPException(409, "Another motion is under way.")
        try:
            started = time.monotonic()
            done = motion(value)
            took, image = time.monotonic() - started, np.asarray(simulator.image())
            return _npz(success=done.success, execution_time_s=took, image=image, message=done.message)
        finally:
            moving.release()

    def post(route: str, key: str, motion: Callable[[Any], Motion]) -> None:
        @app.post(route)
        async def handle(request: Request) -> Response:
            return await run_in_threadpool(act, motion, await _field(request, key))

    def reset(seed: Any) -> Motion:
        if type(seed) is not int or seed < 0:
            raise BadCall("seed must be a whole number from 0 up.")
        simulator.reset(seed)
        return Motion(True, f"Scene {seed} is set up.")

    post("/execute_grasp", "grasp_pose", lambda pose: simulator.grasp(rigid_pose("grasp_pose", pose)))
    post(
        "/place_object_at_2d_location",
        "placement_point_2d",
        lambda xy: simulator.place_in_picture(*picture_point(xy)),
    )
    post("/place_object_at_3d_location", "placement_point_3d", lambda xyz: simulator.place(space_point(xyz)))
    post("/reset", "seed", reset)
    return app


@contextlib.contextmanager
def serve(
    simulator: Simulator, host: str = "127.0.0.1", port: int = 0, token: str | None = None
) -> Iterator[str]:
    """Serve from a thread of this process, and give the URL. Port 0 takes a free one."""
    if not token and not _is_loopback(host):
        raise ConfigError(f"Other machines can reach {host!r}, so set a token in {TOKEN_VARIABLE}.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise StartError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --host or --port."
        ) from None
    server = uvicorn.Server(uvicorn.Config(create_app(simulator, token), log_config=None, lifespan="off"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        thread.start()  # the socket already listens, so a request that comes early only waits
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


async def _field(request: Request, key: str) -> Any:
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise HTTPException(415, "Send the header 'Content-Type: application/json'.")
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The body is over the limit of {MAX_BODY_BYTES} bytes.")
    try:
        return json.loads(body)[key]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadCall(f"Send a JSON object with the key {key}.") from None


def _npz(**fields: Any) -> Response:
    file = io.BytesIO()
    np.savez(file, **fields)
    return Response(file.getvalue(), media_type="application/octet-stream")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
