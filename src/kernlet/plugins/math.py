"""Arithmetic on numbers as they are written, so that 0.1 + 0.2 is 0.3."""

import operator
from collections.abc import Callable
from fractions import Fraction

from kernlet import FunctionError, kernel_function

Number = int | float


class MathPlugin:
    """Arithmetic."""

    @kernel_function(inline=True, read_only=True)
    def add(self, input: Number, amount: Number) -> Number:
        """Add two numbers."""
        return _compute(operator.add, input, amount)

    @kernel_function(inline=True, read_only=True)
    def subtract(self, input: Number, amount: Number) -> Number:
        """Subtract an amount from a number."""
        return _compute(operator.sub, input, amount)

    @kernel_function(inline=True, read_only=True)
    def multiply(self, input: Number, amount: Number) -> Number:
        """Multiply two numbers."""
        return _compute(operator.mul, input, amount)

    @kernel_function(inline=True, read_only=True)
    def divide(self, input: Number, amount: Number) -> Number:
        """Divide a number by an amount."""
        return _compute(operator.truediv, input, amount)


def _compute(operation: Callable[[Fraction, Fraction], Fraction], a: Number, b: Number) -> Number:
    try:
        exact = operation(Fraction(str(a)), Fraction(str(b)))
        return exact.numerator if exact.denominator == 1 else float(exact)
    except ZeroDivisionError:
        raise FunctionError("A number cannot be divided by zero.") from None
    except (ValueError, OverflowError):
        raise FunctionError("A number is too large, or is not a number.") from None
