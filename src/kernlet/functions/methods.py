"""Functions made from Python callables."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, Unpack, overload

from kernlet.contents import Chunk, FunctionResult, KernelArguments, to_text
from kernlet.contents.messages import new_call_id
from kernlet.errors import ArgumentError
from kernlet.filters import Invocation
from kernlet.functions.coercion import Mismatch
from kernlet.functions.function import FunctionOptions, KernelFunction
from kernlet.functions.introspection import FunctionContext, Introspection
from kernlet.functions.types import python_type
from kernlet.runtime.threads import in_thread

F = TypeVar("F")

_MARK = "__kernel_function__"
_END = object()


@overload
def kernel_function(
    name: str | None = None,
    *,
    description: str | None = None,
    inline: bool = False,
    **options: Unpack[FunctionOptions],
) -> Callable[[F], F]: ...
@overload
def kernel_function(method: F, /) -> F: ...
def kernel_function(method: Any = None, /, **marks: Any) -> Any:
    """Mark a function or method as part of a plugin. It stays an ordinary callable.

    A synchronous function runs in a thread, unless it is quick and says `inline=True`.
    """
    if isinstance(method, str):
        return kernel_function(name=method, **marks)
    if method is None:
        return lambda method: kernel_function(method, **marks)
    setattr(getattr(method, "__func__", method), _MARK, marks)
    return method


def marks_of(member: Any) -> dict[str, Any] | None:
    """What `@kernel_function` said of something, or `None` if it is not marked."""
    while isinstance(member, functools.partial) and _MARK not in vars(member):
        member = member.func
    marks = getattr(getattr(member, "__func__", member), _MARK, None)
    return marks if isinstance(marks, dict) else None


class MethodFunction(KernelFunction):
    def __init__(
        self,
        method: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        inline: bool = False,
        **options: Unpack[FunctionOptions],
    ) -> None:
        inner: Any = getattr(method, "func", method)
        if name is None:
            name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        self.method = method
        self._shape = shape = Introspection(method, name)
        said = shape.description if description is None else description
        super().__init__(name, said, shape.signature, **options)
        # Judged by the outside: a synchronous wrapper around a coroutine function may block.
        outer = method if inspect.isroutine(inner) else inner.__call__
        self._inline = inline
        self._blocks = not (
            inline or inspect.iscoroutinefunction(outer) or inspect.isasyncgenfunction(outer)
        )

    @property
    def output_schema(self) -> dict[str, Any]:
        return self._shape.returns.output_schema

    async def call(self, step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
        shape = self._shape
        for name, kind in shape.injected.items():
            values[name] = _injection(kind, step)
        for name, field in shape.fields.items():
            if name not in values:
                values[name] = field.get_default(call_default_factory=True)
        positional = [values.pop(p.name, p.default) for p in shape.positional]
        if self._blocks:
            value = await in_thread(self.method, *positional, **values)
        else:
            value = self.method(*positional, **values)
        if hasattr(type(value), "__await__"):
            value = await value
        if inspect.isgenerator(value) or inspect.isasyncgen(value):
            value = await self._drain(value, step)
        result = value if type(value) is FunctionResult else FunctionResult(value)
        if step.output is not None:
            try:
                return FunctionResult(python_type(step.output).convert(result.value))
            except Mismatch as problem:
                raise ArgumentError(
                    f"The result of {self.qualified_name} is not the `output` type: {problem}"
                ) from None
        return result

    async def _drain(self, generator: Any, step: Invocation) -> list[Any]:
        """Each item is a chunk of a streamed run, and the value is the list of them."""
        items = []
        source = generator if inspect.isasyncgen(generator) else self._pull(generator)
        async with contextlib.aclosing(source):
            async for item in source:
                items.append(item)
                if step.emit:
                    await step.emit([Chunk(to_text(item))])
        return items

    async def _pull(self, generator: Generator[Any]) -> AsyncGenerator[Any]:
        try:
            while True:
                if self._inline:
                    item = next(generator, _END)
                else:
                    item = await in_thread(next, generator, _END)
                if item is _END:
                    return
                yield item
        finally:
            with contextlib.suppress(ValueError):  # still running in its thread
                generator.close()


def _injection(kind: type, step: Invocation) -> Any:
    if kind is FunctionContext:
        return FunctionContext(step.context, step.call.id if step.call else new_call_id())
    if kind is KernelArguments:
        return KernelArguments(step.variables if step.call else step.arguments)
    return step.kernel
