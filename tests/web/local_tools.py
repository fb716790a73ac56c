"""A stand-in for a toolkit whose tools run in this process, which spares a test a cluster."""

from toolshed.runtime.episode.episode import Episode
from toolshed.sdk.schema import describe


class LocalToolkit:
    router_name = "local"

    def __init__(self, *tools):
        self.tools, self.specs = tools, {tool.get_name(): describe(tool) for tool in tools}

    def get_active_tools(self):
        return list(self.specs)

    def with_priority(self, priority):
        return self

    def episode(self, images=None, **options):
        return Episode(None, images, local_tools=self.tools, **options)
