"""`Assistant`: instructions, plugins and settings, on stored threads."""

from __future__ import annotations

import asyncio
import contextlib
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from msgspec.structs import replace

from kernlet import (
    ArgumentError,
    ChatHistory,
    ConfigurationError,
    FunctionCallBehavior,
    FunctionResult,
    HistoryError,
    Kernel,
    KernelArguments,
    KernelFunction,
    Message,
    NotFoundError,
    OutputError,
    PromptExecutionSettings,
    PromptTemplate,
    PromptTemplateConfig,
    Stream,
)
from kernlet.assistants.fitting import halve_until_it_fits
from kernlet.assistants.functions import Delegate, render
from kernlet.assistants.journal import Journal
from kernlet.assistants.stored import Turn
from kernlet.assistants.threads import DEFAULT_WAIT, Threads, approvals_of
from kernlet.calling.output import Output
from kernlet.contents import Chunk, Emit
from kernlet.filters import Invocation
from kernlet.functions import FunctionOptions
from kernlet.functions.approval import Decisions, checked_decisions
from kernlet.functions.plugins import is_function
from kernlet.kernel import AS_IT_IS, ServiceLike
from kernlet.prompts.function import PromptFunction
from kernlet.prompts.selection import SettingsChoice
from kernlet.reducers import Reducer, TokenReducer
from kernlet.schema.coercion import Mismatch
from kernlet.settings import SettingsLike
from kernlet.storage import DEFAULT_STORE, Location, StorageError

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from kernlet.kernel import T

DEFAULT_TOKENS = 32_000
_DEFAULT_REDUCER = TokenReducer(DEFAULT_TOKENS)


class Assistant:
    """One assistant serves any number of threads at once, and has nothing to close.

    Args:
        kernel: A kernel, which is copied, or a chat service or its model string.
        instructions: A template. It is rendered for each message, whose text is its `input`.
        plugins: Added to the kernel's own. Another assistant among them is offered as a function.
        settings: Every function is offered and run, unless these choose otherwise.
        store: A SQLite file's path, or a `postgresql://` URL.
        reducer: Shortens each request. The stored thread stays whole.
        wait: Seconds to wait for a thread that another writer has.
    """

    __kernlet_plugin_advice__ = "Pass assistant.as_function()."

    def __init__(
        self,
        kernel: Kernel | ServiceLike,
        instructions: str | PromptTemplate | PromptTemplateConfig = "",
        *,
        name: str | None = None,
        description: str | None = None,
        plugins: Iterable[Any] = (),
        settings: SettingsLike = None,
        store: Location = DEFAULT_STORE,
        reducer: Reducer | None = _DEFAULT_REDUCER,
        wait: float = DEFAULT_WAIT,
    ) -> None:
        named = isinstance(instructions, PromptTemplateConfig)
        self._prompt = PromptFunction(
            instructions, name or (None if named else "assistant"), description
        )
        self.name, self.description = self._prompt.name, self._prompt.description
        self._choice = SettingsChoice(self._prompt.config.execution_settings, self.name)
        self._settings = PromptExecutionSettings.of(settings)
        self.threads = Threads(store, wait=wait)
        self.kernel = kernel.copy() if isinstance(kernel, Kernel) else Kernel(kernel)
        given = [item.as_function() if isinstance(item, Assistant) else item for item in plugins]
        for plugin in given:
            if not is_function(plugin):
                self.kernel.add_plugin(plugin)
        if loose := [item for item in given if is_function(item)]:
            self.kernel.add_plugin(loose, self.name if "functions" in self.kernel.plugins else None)
        if reducer:
            self.kernel.add_filter(reducer)
            self.kernel.add_filter(halve_until_it_fits)

    @classmethod
    def from_path(
        cls,
        path: Location,
        kernel: Kernel | ServiceLike | None = None,
        *,
        python: bool = False,
        plugins: Iterable[Any] = (),
        **options: Any,
    ) -> Assistant:
        """An assistant from a YAML file. The other options are the constructor's.

        The file's `model` is used unless `kernel` has one. Its Python plugins are run only if
        `python` is set.
        """
        from kernlet.assistants.files import read_definition

        config, model, own = read_definition(Path(path), python)
        kernel = kernel.copy() if isinstance(kernel, Kernel) else Kernel(kernel)
        if model and kernel.services.find_model() is None:
            kernel.add_service(model)
        return cls(kernel, config, plugins=[*own, *plugins], **options)

    async def send(
        self,
        thread: str,
        message: str | Message,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: Any = None,
        **variables: Any,
    ) -> FunctionResult[T]:
        """Add a message to a thread, which is made if it is new, and answer it.

        Calls that a crash left behind are settled first. If some wait for approval, this raises.
        """
        values = KernelArguments({**(arguments or {}), **variables})
        return await self._turn(thread, _said(message), values, {}, settings, output, context, None)

    def send_stream(
        self,
        thread: str,
        message: str | Message,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: Any = None,
        **variables: Any,
    ) -> Stream[T]:
        """`send`, as a stream. It holds the thread until it is read to its end or left."""
        values = KernelArguments({**(arguments or {}), **variables})
        turn = self._turn
        return Stream(
            functools.partial(turn, thread, _said(message), values, {}, settings, output, context)
        )

    async def resume(
        self,
        thread: str,
        decisions: Decisions | None = None,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: Any = None,
    ) -> FunctionResult[T]:
        """Finish a turn that was paused or cut short. Of a finished one, return the last answer.

        `decisions` settles some or all of the waiting calls. A call's first decision stands.
        """
        decisions = checked_decisions(decisions)
        return await self._turn(thread, None, {}, decisions, settings, output, context, None)

    def resume_stream(
        self,
        thread: str,
        decisions: Decisions | None = None,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: Any = None,
    ) -> Stream[T]:
        """`resume`, as a stream."""
        turn, given = self._turn, checked_decisions(decisions)
        return Stream(functools.partial(turn, thread, None, {}, given, settings, output, context))

    def as_function(
        self, thread: str | None = None, **options: Unpack[FunctionOptions]
    ) -> KernelFunction:
        """This assistant as a function of a message and of its instructions' variables.

        Each call is a conversation of its own that is not stored, unless a `thread` is named.
        """

        async def ask(message: str, values: dict[str, Any]) -> FunctionResult[Any]:
            if thread is not None:
                return await self.send(thread, message, values)
            said = _said(message)
            history = ChatHistory(messages=[*await self._instructions(said, values, None), said])
            return await self.kernel.chat(history, self._settings_for(None))

        return Delegate(self._prompt, ask, **options)

    def _settings_for(self, caller: SettingsLike) -> PromptExecutionSettings:
        given = self._settings.merged(PromptExecutionSettings.of(caller))
        service, settings = self._choice.resolve(self.kernel, given)
        behavior = settings.function_call_behavior or FunctionCallBehavior.auto()
        if not behavior.auto_invoke:
            raise ConfigurationError("An assistant runs its own calls. Guard them with `approval`.")
        id = self.kernel.services.names_of(service)[0]
        return replace(settings, function_call_behavior=behavior, service_id=id)

    async def _instructions(
        self, message: Message, variables: Mapping[str, Any], context: Any
    ) -> list[Message]:
        values = KernelArguments(message.text)
        values.assign(variables)
        return await render(self._prompt, self.kernel, values, context)

    async def _turn(
        self,
        thread: str,
        message: Message | None,
        variables: Mapping[str, Any],
        decisions: Decisions,
        caller: SettingsLike,
        output: Any,
        context: Any,
        emit: Emit | None,
    ) -> FunctionResult[Any]:
        settings = self._settings_for(caller)
        behavior = settings.function_call_behavior
        assert behavior is not None
        offered = self.kernel.plugins.offer(behavior.functions, behavior.exclude).functions
        async with self.threads.lock(thread) as writer:
            history, turn = writer.history, writer.turn
            if message is not None:
                if waiting := [f"{c.name} ({c.id})" for c in approvals_of(history, turn)]:
                    raise HistoryError(
                        f"In the thread '{thread}', these calls wait for a decision: "
                        f"{', '.join(waiting)}. Give it to `resume`."
                    )
                instructions = await self._instructions(message, variables, context)
                turn = Turn(instructions, turn.calls if turn else {})
            elif turn is None:
                result = _last_answer(thread, history, decisions, output)
                if emit and history[-1].role == "assistant":
                    await emit([Chunk(history[-1].text)])
                return result
            journal, kernel = Journal(self.kernel.effects, writer, turn), self.kernel.copy()
            kernel.effects = journal
            kernel.add_filter(journal.mark_start, on=Invocation)
            options: dict[str, Any] = {"output": output, "context": context}
            options["decisions"] = journal.recover(offered, decisions)
            if message is not None:
                journal.history.add(message)
            try:
                result = await _chat(kernel, journal, settings, options, emit)
            except (Exception, asyncio.CancelledError):
                # The next writer recovers what cannot be stored now, as it would after a crash.
                with contextlib.suppress(StorageError, HistoryError):
                    await journal.close(None)
                raise
            await journal.close(result)
            return result

    def __repr__(self) -> str:
        return f"Assistant({self.name!r})"


async def _chat(
    kernel: Kernel, journal: Journal, settings: SettingsLike, options: Any, emit: Emit | None
) -> FunctionResult[Any]:
    if emit is None:
        return await kernel.chat(journal.history, settings, **options)
    async with kernel.chat_stream(journal.history, settings, **options) as stream:
        async for chunk in stream:
            await emit([chunk])
    return stream.result


def _said(message: str | Message) -> Message:
    if isinstance(message, str) and message.strip():
        return Message.of("user", message)
    if isinstance(message, Message) and message.role == "user" and not message.calls:
        return message
    raise ArgumentError(f"Send text that is not blank, or a user's Message, not {message!r:.60}.")


def _last_answer(
    thread: str, history: ChatHistory, decisions: Decisions, output: Any
) -> FunctionResult[Any]:
    if not history:
        raise NotFoundError(f"There is no thread '{thread}' to resume. `send` begins one.")
    if strays := [id for id in decisions if not history.has_call(id)]:
        raise HistoryError(f"The thread '{thread}' has no call with the id {strays[0]!r}.")
    last = history[-1]
    try:
        value = last.text if output is None else Output(output).read(last.text)
    except Mismatch as problem:
        raise OutputError(f"The last answer in '{thread}' does not fit: {problem}") from None
    return FunctionResult(value, choices=(last,), history=history)
