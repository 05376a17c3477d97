"""A kernel's plugins, and how names and selections find functions among them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kernlet.errors import ConfigurationError, NotFoundError, report, suggest
from kernlet.functions.function import KernelFunction
from kernlet.functions.plugins import KernelPlugin, as_function, look_up
from kernlet.schema.coercion import NO_JSON_FORM
from kernlet.services import Tool, Toolset


class Offer:
    """The functions of one request, by the names that a model's calls have."""

    def __init__(self, functions: Iterable[KernelFunction] = ()) -> None:
        self.functions: dict[str, KernelFunction] = {}
        tools = {}
        for function in functions:
            name = function.qualified_name
            if self.functions.setdefault(name, function) is not function:
                raise ConfigurationError(f"Two of the functions offered are named '{name}'.")
            try:
                tools[name] = Tool(name, function.description, function.signature.schema)
            except ConfigurationError as error:
                raise ConfigurationError(f"{name} cannot be offered. {error}") from error
            for parameter in function.signature.parameters:
                if parameter.required and parameter.type.schema.get("description") == NO_JSON_FORM:
                    report(f"A model cannot call {name}: '{parameter.name}' has no JSON form.")
        self.tools = Toolset(tools.values())
        self.names = list(self.functions)


class KernelPluginCollection:
    """A kernel's plugins by name. Iterating gives the plugins."""

    def __init__(self) -> None:
        self._plugins: dict[str, KernelPlugin] = {}
        self._functions: dict[str, KernelFunction] = {}
        self._found: dict[str, KernelFunction | None] = {}
        self._offers: dict[Any, Offer] = {}

    def add(self, plugin: KernelPlugin) -> None:
        if plugin.name in self._plugins:
            raise ConfigurationError(
                f"There is already a plugin '{plugin.name}'. Pass another name."
            )
        functions = {function.qualified_name: function for function in plugin}
        for name in functions.keys() & self._functions.keys():
            raise ConfigurationError(f"There is already a function '{name}'.")
        self._plugins[plugin.name] = plugin
        self._functions |= functions
        self._found, self._offers = {}, {}

    def copy(self) -> "KernelPluginCollection":
        twin = KernelPluginCollection()
        twin._plugins, twin._functions = self._plugins.copy(), self._functions.copy()
        twin._found, twin._offers = self._found, self._offers  # a change makes new ones
        return twin

    def remove(self, name: str) -> None:
        for function in self._plugins.pop(self[name].name):
            del self._functions[function.qualified_name]
        self._found, self._offers = {}, {}

    @property
    def functions(self) -> Mapping[str, KernelFunction]:
        """Every function, by `Plugin.name`."""
        return self._functions

    def find(self, name: str) -> KernelFunction | None:
        """The function `Plugin.name`, also spelt with `-` or `_`, or the only one named `name`."""
        if function := self._functions.get(name):
            return function
        if name not in self._found:
            if len(self._found) > 4096:
                self._found = {}
            self._found[name] = self._search(name)
        return self._found[name]

    def _search(self, name: str) -> KernelFunction | None:
        for at, character in enumerate(name):
            plugin = look_up(name[:at], self._plugins) if character in ".-_" else None
            if plugin and (function := plugin.get(name[at + 1 :])):
                return function
        found = [function for plugin in self if (function := plugin.get(name))]
        if len(found) > 1:
            names = " or ".join(function.qualified_name for function in found)
            raise NotFoundError(f"'{name}' could mean {names}.")
        return found[0] if found else None

    def function(self, name: str) -> KernelFunction:
        if (function := self.find(name)) is None:
            hint = suggest(name, self._functions) or " The kernel has no plugins."
            raise NotFoundError(f"There is no function '{name}'.{hint}")
        return function

    def select(
        self, selection: Iterable[Any] | None = None, exclude: Iterable[Any] = ()
    ) -> list[KernelFunction]:
        """The functions that a list of functions, plugins and names stands for. `None` is all."""
        chosen = self._functions.values() if selection is None else self._expand(selection)
        unwanted = {function.qualified_name for function in self._expand(exclude)}
        return [f for f in dict.fromkeys(chosen) if f.qualified_name not in unwanted]

    def _expand(self, selection: Iterable[Any]) -> Iterator[KernelFunction]:
        for item in selection:
            if isinstance(item, str):
                whole = item not in self._functions and item in self
                item = self[item] if whole else self.function(item)
            yield from item if isinstance(item, KernelPlugin) else [self.resolve(item)]

    def resolve(self, function: Any) -> KernelFunction:
        """The function that a name or a callable means. A registered callable keeps its guards."""
        if isinstance(function, KernelFunction):
            return function
        if isinstance(function, str):
            return self.function(function)
        for known in self._functions.values():
            if getattr(known, "method", None) == function:
                return known
        return as_function(function)

    def offer(self, selection: tuple[Any, ...] | None, exclude: tuple[Any, ...] = ()) -> Offer:
        """`select`, with the schemas. It is kept until the plugins change."""
        offers, key = self._offers, (selection, exclude)
        if key not in offers:
            if len(offers) > 64:
                offers = self._offers = {}
            offers[key] = Offer(self.select(selection, exclude))
        return offers[key]

    def __getitem__(self, name: str) -> KernelPlugin:
        if (plugin := look_up(name, self._plugins)) is None:
            raise NotFoundError(f"There is no plugin '{name}'.{suggest(name, self._plugins)}")
        return plugin

    def __contains__(self, name: str) -> bool:
        return look_up(name, self._plugins) is not None

    def __iter__(self) -> Iterator[KernelPlugin]:
        return iter(self._plugins.values())

    def __len__(self) -> int:
        return len(self._plugins)

    def __repr__(self) -> str:
        return f"KernelPluginCollection({list(self._plugins)})"
