"""The methods that the original's `ToolAgent` had beyond ours."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any


class OriginalAgentMethods(ABC):
    sessions: dict[str, Any]

    @abstractmethod
    def create_session(self, session_id: str) -> Any: ...

    @abstractmethod
    def get_raw_schemas(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def get_available_tools(self) -> list[str]: ...

    def generate_schemas(self) -> list[dict[str, Any]]:
        """The schemas of the functions that pass the filter."""
        offered = self.get_available_tools()
        return [schema for schema in self.get_raw_schemas() if schema["function"]["name"] in offered]

    def get_tool_descriptions(self) -> dict[str, str]:
        """The description of each function that passes the filter."""
        return {each["function"]["name"]: each["function"]["description"] for each in self.generate_schemas()}

    def get_all_available_tools(self) -> list[str]:
        """The names of all functions, before the filter."""
        return [schema["function"]["name"] for schema in self.get_raw_schemas()]

    def add_system_message(self, session_id: str, text: str) -> None:
        self._found_or_new(session_id).add_system_message(text)

    def add_user_message(self, session_id: str, text: str, images: Any = None) -> None:
        self._found_or_new(session_id).add_user_message(text, images)

    def get_tool_generated_images(self, session_id: str) -> list[Any]:
        return self.sessions[session_id].get_tool_generated_images() if session_id in self.sessions else []

    def get_variable_stats(self, session_id: str | None = None) -> dict[str, Any]:
        """The number, names and types of a session's variables. Without an id, those of each session."""
        if session_id is None:
            return {each: self.get_variable_stats(each) for each in self.sessions}
        variables = self.sessions[session_id].get_variables() if session_id in self.sessions else {}
        return {
            "total_variables": len(variables),
            "variable_names": list(variables),
            "variable_types": {name: type(value).__name__ for name, value in variables.items()},
        }

    def _found_or_new(self, session_id: str) -> Any:
        return self.sessions.get(session_id) or self.create_session(session_id)
