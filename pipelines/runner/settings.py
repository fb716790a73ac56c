from toolshed.run_settings import RunnerSettings, deciding_settings, tool_settings

__all__ = ["RunnerSettings", "deciding_settings", "tool_settings"]
