"""The app: its static files, its images, and the pages' routers."""

from __future__ import annotations

import asyncio
import importlib
from importlib import resources
from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from toolshed._version import __version__
from toolshed.demo_photo import CREDIT, motorcycle
from toolshed.errors import ToolshedError
from toolshed.images import IMAGE_SUFFIXES, VIDEO_SUFFIXES, attach_depth, load_image, load_video
from toolshed.web.demo_views import stereo_pair
from toolshed.web.image_store import MAX_UPLOAD_BYTES, MAX_VIDEO_UPLOAD_BYTES, to_jpeg
from toolshed.web.responses import FOREVER, Json, explain
from toolshed.web.site import Site

PAGES = ("chat", "playground", "dashboard", "runs")
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}


def create_app(site: Site) -> FastAPI:
    """The app without its `Guard`, which `toolshed.web.server` adds."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for kind in (ToolshedError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _refuse)
    _add_files(app)
    _add_images(app, site)
    for page in PAGES:
        app.include_router(
            importlib.import_module(f"toolshed.web.{page}.api").router(site), prefix=f"/api/{page}"
        )

    @app.get("/api/site")
    async def describe() -> Json:
        toolkit = site.toolkit
        return Json(
            {
                "version": __version__,
                "toolkit": toolkit and {"name": toolkit.router_name, "tools": toolkit.get_active_tools()},
                "start_page": site.start_page or ("chat" if toolkit else "runs"),
                "uploads": {
                    "images": {"max_bytes": MAX_UPLOAD_BYTES, "suffixes": sorted(IMAGE_SUFFIXES)},
                    "videos": {"max_bytes": MAX_VIDEO_UPLOAD_BYTES, "suffixes": sorted(VIDEO_SUFFIXES)},
                },
            }
        )

    return app


def _add_files(app: FastAPI) -> None:
    """The app's own files, and those that it shares with a run's report, under one folder's name."""
    folders = resources.files("toolshed.records"), resources.files("toolshed.web") / "static"
    files = {file.name: file for folder in folders for file in folder.iterdir()}

    @app.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in files or Path(name).suffix not in _MEDIA_TYPES:
            raise HTTPException(404)
        return Response(files[name].read_bytes(), media_type=_MEDIA_TYPES[Path(name).suffix])

    @app.get("/")
    def front() -> Response:
        return static("index.html")


def _add_images(app: FastAPI, site: Site) -> None:
    @app.post("/api/images")
    async def upload(request: Request) -> Json:
        data = await request.body()
        return Json(await asyncio.to_thread(lambda: site.images.put(load_image(data))))

    @app.post("/api/videos")
    async def upload_video(request: Request) -> Json:
        data = await request.body()
        return Json(await asyncio.to_thread(lambda: [site.images.put(frame) for frame in load_video(data)]))

    @app.post("/api/images/example")
    def example() -> Json:
        photo, depth_mm, camera = motorcycle()
        return Json({**site.images.put(attach_depth(photo, depth_mm / 1000, camera)), "credit": CREDIT})

    @app.post("/api/images/example-views")
    def example_views() -> Json:
        return Json([{**site.images.put(view), "credit": CREDIT} for view in stereo_pair()])

    @app.get("/api/images/{key}")
    def image(key: str, side: Annotated[int, Query(ge=16, le=4096)] = 2048) -> Response:
        return Response(to_jpeg(site.images.get(key), side), media_type="image/jpeg", headers=FOREVER)


def _refuse(request: Request, error: Exception) -> Json:
    if isinstance(error, HTTPException):
        return Json({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError):
        wrong = [
            f"{'.'.join(map(str, one['loc'][1:])) or 'body'}: {one['msg']}." for one in error.errors()[:5]
        ]
        return Json({"error": " ".join(wrong)}, 400)
    if isinstance(error, ToolshedError):
        return Json({"error": explain(error)}, 400 if isinstance(error, ValueError) else 503)
    return Json({"error": explain(error)}, 500)
