"""Adapters through which unmodified verl, OpenRLHF and TRL call the tools."""

from toolshed._compat.modules import add_aliased_modules

add_aliased_modules(__name__)
