"""Four ways to host the same tool classes, behind one interface."""

import uuid

import ray

from toolshed import get_tool_class, start_toolkit
from toolshed._util.host.allocator import KEEP_BUFFERS


class Toolshed:
    def __init__(self, configs):
        self.toolkit = start_toolkit(configs, f"bench-{uuid.uuid4().hex[:8]}")

    async def call(self, tool, method, *args):
        result = await self.toolkit.acall_tool(tool, method, *args)
        if result.is_error:
            raise RuntimeError(result.text)
        return result

    async def chain(self, image):
        cloud = await self.call("depth", "lift", image)
        return await self.call("work", "count", cloud.handle())

    def close(self):
        self.toolkit.shutdown()


class Plain:
    """The same tool class, with its own caches, and with nothing of Toolshed's around it."""

    def __init__(self, name, config):
        tool_class = get_tool_class(name, import_path=config.get("import_path"))
        self.tool = tool_class(**config.get("args", {}))

    def run(self, method, *args):
        return getattr(self.tool, method)(*args)

    def value(self, method, *args):
        return self.run(method, *args).value


def _options(config):
    threads = str(config.get("resources", {}).get("num_cpus", 1))
    variables = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, "OMP_WAIT_POLICY": "PASSIVE"}
    return {"num_cpus": 0, "runtime_env": {"env_vars": variables | KEEP_BUFFERS}}


class RouterActor:
    def __init__(self, workers):
        self.workers = workers

    async def call(self, tool, method, *args):
        return await self.workers[tool].run.remote(method, *args)


class Router:
    """Every argument and result passes by value through one actor."""

    def __init__(self, configs):
        self.workers = {
            name: ray.remote(Plain).options(**_options(config)).remote(name, config)
            for name, config in configs.items()
        }
        self.router = ray.remote(RouterActor).options(**_options({})).remote(self.workers)

    async def call(self, tool, method, *args):
        return await self.router.call.remote(tool, method, *args)

    async def chain(self, image):
        cloud = await self.call("depth", "lift", image)
        return await self.call("work", "count", cloud.value)

    def close(self):
        for actor in (self.router, *self.workers.values()):
            ray.kill(actor)


class Direct(Router):
    """The least that Ray can do: the caller talks to the workers, with no queue, cache or retry."""

    async def call(self, tool, method, *args):
        return await self.workers[tool].run.remote(method, *args)

    async def chain(self, image):
        return await self.call("work", "count", self.workers["depth"].value.remote("lift", image))


class Deployment(Plain):
    async def run(self, method, *args):  # on the replica's loop, so one call at a time and no thread hop
        return super().run(method, *args)

    async def value(self, method, *args):
        return (await self.run(method, *args)).value


class Serve:
    """A deployment per tool, called through handles, with no proxy, no access log and a deep queue."""

    def __init__(self, configs):
        from ray import serve

        serve.start(proxy_location="Disabled")
        deployment = serve.deployment(
            Deployment,
            max_ongoing_requests=1024,
            health_check_timeout_s=600,
            logging_config={"enable_access_log": False, "log_level": "ERROR"},
        )
        self.handles = {
            name: serve.run(
                deployment.options(name=name, ray_actor_options=_options(config)).bind(name, config),
                name=name,
                route_prefix=None,
            )
            for name, config in configs.items()
        }

    async def call(self, tool, method, *args):
        return await self.handles[tool].run.remote(method, *args)

    async def chain(self, image):
        """The response goes to the next deployment unread, as Serve's guide to composition has it."""
        cloud = self.handles["depth"].options(_by_reference=True).value.remote("lift", image)
        return await self.handles["work"].options(_by_reference=True).run.remote("count", cloud)

    def close(self):
        self.handles.clear()  # the deployments end with the cluster


SYSTEMS = {"toolshed": Toolshed, "serve": Serve, "router": Router, "direct": Direct}
