"""Adapters through which unmodified verl, OpenRLHF and TRL call the tools."""
