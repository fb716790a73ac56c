"""The public path of `describe_class`."""

from toolshed.sdk.schema import describe_class

__all__ = ["describe_class"]
