"""A table, a camera and a gripper in MuJoCo: seeded scenes with exact labels, and a robot to serve.

MuJoCo loads when a name is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from toolshed.sim.scene import Scene, SceneObject, TrueGrasp, make_scene
    from toolshed.sim.server import serve
    from toolshed.sim.simulator import Simulator
    from toolshed.sim.views import Views, make_video, make_views, make_walk

__all__ = [
    "Scene",
    "SceneObject",
    "Simulator",
    "TrueGrasp",
    "Views",
    "make_scene",
    "make_video",
    "make_views",
    "make_walk",
    "serve",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = dict.fromkeys(("Views", "make_video", "make_views", "make_walk"), "views")
    module = (modules | {"Simulator": "simulator", "serve": "server"}).get(name, "scene")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
