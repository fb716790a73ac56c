"""Arithmetic. It needs no model, so it also serves to try out a toolkit."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from toolshed.errors import BadCall
from toolshed.sdk.base import BaseTool, tool_method
from toolshed.tool_result import ToolResult


class CalculatorTool(BaseTool):
    """Do arithmetic on two numbers."""

    def get_name(self) -> str:
        return "calculator"

    @tool_method(pure=True, stores=())
    def add(self, a: float, b: float) -> ToolResult:
        """Add two numbers.

        Args:
            a: The first number.
            b: The number to add to it.
        """
        return _equation(a, "+", b, operator.add)

    @tool_method(pure=True, stores=())
    def subtract(self, a: float, b: float) -> ToolResult:
        """Subtract b from a.

        Args:
            a: The number to subtract from.
            b: The number to take away.
        """
        return _equation(a, "-", b, operator.sub)

    @tool_method(pure=True, stores=())
    def multiply(self, a: float, b: float) -> ToolResult:
        """Multiply two numbers.

        Args:
            a: The first factor.
            b: The second factor.
        """
        return _equation(a, "×", b, operator.mul)

    @tool_method(pure=True, stores=())
    def divide(self, a: float, b: float) -> ToolResult:
        """Divide a by b.

        Args:
            a: The number to divide.
            b: The divisor, which must not be 0.
        """
        return _equation(a, "÷", b, operator.truediv)

    @tool_method(pure=True, stores=())
    def modulo(self, a: float, b: float) -> ToolResult:
        """Get the remainder of a divided by b. It has the sign of b.

        Args:
            a: The number to divide.
            b: The divisor, which must not be 0.
        """
        return _equation(a, "mod", b, operator.mod)

    @tool_method(pure=True, stores=())
    def power(self, base: float, exponent: float) -> ToolResult:
        """Raise a number to a power.

        Args:
            base: The number to raise.
            exponent: The power to raise it to.
        """
        return _equation(base, "^", exponent, math.pow)


def _equation(a: float, sign: str, b: float, operation: Callable[[float, float], float]) -> ToolResult:
    left = f"{_shown(a)} {sign} {_shown(b)}"
    try:
        value = operation(a, b)
    except ZeroDivisionError:
        raise BadCall(f"Cannot divide by zero in {left}. Send a divisor other than 0.") from None
    except (OverflowError, ValueError):
        value = math.nan
    if not all(map(math.isfinite, (a, b, value))):
        raise BadCall(f"{left} is not a finite real number. Send finite numbers that give one.")
    return ToolResult(value, text=f"{left} = {_shown(value)}")


def _shown(number: float) -> str:
    return str(number).removesuffix(".0")
