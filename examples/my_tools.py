"""A plugin is ordinary Python. Try it with: kernlet chat --plugin examples/my_tools.py"""

from kernlet import FunctionError, kernel_function

WEATHER = {"Oslo": "light snow", "Lima": "sea fog", "Tokyo": "clear sky"}


@kernel_function(read_only=True)
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    if city.title() not in WEATHER:
        raise FunctionError(f"There is no report for {city}.")
    return WEATHER[city.title()]


@kernel_function(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
