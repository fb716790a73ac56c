"""The Playground page's API. Each browser has a playground of its own, and names it in every request."""

from __future__ import annotations

from typing import Annotated, Any

from cachetools import LRUCache
from fastapi import APIRouter, BackgroundTasks, Body, HTTPException, Response

from toolshed.web.playground.bench import MOST_IMAGES, Bench, MixedPhotos
from toolshed.web.playground.forms import forms
from toolshed.web.responses import FOREVER, Json
from toolshed.web.site import Site

#: Past this many playgrounds, the one that was used longest ago is closed.
MOST_BENCHES = 16
_EMPTY: dict[str, Any] = {"id": None, "images": [], "calls": [], "variables": [], "scenes": [], "pending": []}


def router(site: Site) -> APIRouter:
    routes, benches = APIRouter(), LRUCache[str, Bench](MOST_BENCHES)

    def find(key: str) -> Bench:
        if key not in benches:
            raise HTTPException(
                410,
                "Nothing was done: this page showed a playground that has since been started over or closed.",
            )
        return benches[key]

    @routes.get("/tools")
    async def tools() -> Json:
        return Json(forms(site.tools()))

    @routes.get("")
    async def state(bench: str = "") -> Json:
        return Json(benches[bench].state() if bench in benches else _EMPTY)

    @routes.post("")
    async def begin(afterwards: BackgroundTasks) -> Json:
        bench = Bench(site)
        if len(benches) == MOST_BENCHES:
            afterwards.add_task(benches.popitem()[1].close)
        benches[bench.id] = bench
        return Json(bench.state())

    @routes.delete("/{key}")
    async def start_over(key: str, afterwards: BackgroundTasks) -> Json:
        if bench := benches.pop(key, None):
            afterwards.add_task(bench.close)
        return Json(_EMPTY)

    @routes.post("/{key}/images")
    async def add_images(
        key: str, ids: Annotated[list[str], Body(embed=True, max_length=MOST_IMAGES)]
    ) -> Json:
        await (bench := find(key)).add_images(ids)
        return Json(bench.state())

    @routes.post("/{key}/calls")
    async def call(
        key: str,
        name: Annotated[str, Body()],
        arguments: Annotated[dict[str, Any], Body()],
        may_mix: Annotated[bool, Body()] = False,
    ) -> Json:
        try:
            await (bench := find(key)).call(name, arguments, may_mix)
        except MixedPhotos as error:
            raise HTTPException(409, str(error)) from None
        return Json(bench.state())

    @routes.get("/{key}/scenes/{scene}")
    async def cloud(key: str, scene: str) -> Response:
        if scene not in (scenes := find(key).scenes):
            raise HTTPException(404, "The playground does not hold this cloud. Reload the page.")
        return Response(scenes[scene].data, media_type="application/octet-stream", headers=FOREVER)

    return routes
