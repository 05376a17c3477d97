"""Ready-made plugins. Each is imported when it is first used."""

from typing import TYPE_CHECKING

from kernlet.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from kernlet.plugins.lunar import LunarPlugin
    from kernlet.plugins.math import MathPlugin
    from kernlet.plugins.text import TextPlugin
    from kernlet.plugins.time import TimePlugin

__all__ = ["LunarPlugin", "MathPlugin", "TextPlugin", "TimePlugin"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        lunar=["LunarPlugin"],
        math=["MathPlugin"],
        text=["TextPlugin"],
        time=["TimePlugin"],
    )
