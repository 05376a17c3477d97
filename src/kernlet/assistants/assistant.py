"""`Assistant`: instructions, plugins and settings, on stored threads."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Unpack

from msgspec.structs import replace

from kernlet import (
    ArgumentError,
    ChatHistory,
    ConfigurationError,
    FunctionCallBehavior,
    FunctionResult,
    Kernel,
    KernelArguments,
    KernelFunction,
    Message,
    PromptExecutionSettings,
    PromptTemplate,
    PromptTemplateConfig,
    Stream,
)
from kernlet.assistants.fitting import drop_dead_links, halve_until_it_fits
from kernlet.assistants.functions import Delegate, render
from kernlet.assistants.threads import DEFAULT_WAIT, Threads
from kernlet.assistants.turns import TurnRunner
from kernlet.calling.loop import Conversation
from kernlet.contents.decisions import Decisions, checked_decisions
from kernlet.filters import Invocation
from kernlet.filters.contexts import ContextT
from kernlet.functions import FunctionOptions
from kernlet.functions.approval import relay
from kernlet.functions.plugins import is_function
from kernlet.kernel import AS_IT_IS, ServiceLike
from kernlet.prompts.function import PromptFunction
from kernlet.prompts.selection import SettingsChoice
from kernlet.reducers import Reducer, TokenReducer
from kernlet.run import steps
from kernlet.run.run import Run
from kernlet.settings import SettingsLike
from kernlet.storage import DEFAULT_STORE, Location
from kernlet.storage.columns import stored_name

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from kernlet.kernel import T

DEFAULT_TOKENS = 32_000
DEFAULT_GRACE = 30.0
_DEFAULT_REDUCER = TokenReducer(DEFAULT_TOKENS)


class Assistant(Generic[ContextT]):
    """One assistant serves any number of threads at once, and has nothing to close.

    `Assistant[User]` tells a type checker what `context` must be.

    Args:
        kernel: A kernel, which is copied, or a chat service or its model string.
        instructions: A template. It is rendered for each message, whose text is its `input`.
        plugins: Added to the kernel's own. Another assistant among them is offered as a function.
        settings: Every function is offered and run, unless these choose otherwise.
        store: A SQLite file's path, or a `postgresql://` URL.
        reducer: Shortens each request. The stored thread stays whole.
        wait: Seconds to wait for a thread that another writer has.
        grace: Seconds that a call which has begun, and is not `read_only`, is given to finish
            when its turn is cancelled.
    """

    __kernlet_plugin_advice__ = "Pass assistant.as_function()."

    def __init__(
        self,
        kernel: Kernel[ContextT] | ServiceLike,
        instructions: str | PromptTemplate | PromptTemplateConfig = "",
        *,
        name: str | None = None,
        description: str | None = None,
        plugins: Iterable[Any] = (),
        settings: SettingsLike = None,
        store: Location = DEFAULT_STORE,
        reducer: Reducer | None = _DEFAULT_REDUCER,
        wait: float = DEFAULT_WAIT,
        grace: float = DEFAULT_GRACE,
    ) -> None:
        if not (isinstance(grace, int | float) and grace >= 0):
            raise ConfigurationError(f"`grace` is a number of seconds, not {grace!r}.")
        self._grace = grace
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
        self.kernel.add_filter(drop_dead_links)

    @classmethod
    def from_path(
        cls,
        path: Location,
        kernel: Kernel[ContextT] | ServiceLike | None = None,
        *,
        python: bool = False,
        plugins: Iterable[Any] = (),
        **options: Any,
    ) -> Assistant[ContextT]:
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
        context: ContextT | None = None,
        message_id: str | None = None,
        **variables: Any,
    ) -> FunctionResult[T]:
        """Add a message to a thread, which is made if it is new, and answer it.

        Calls that a crash left behind are settled first. If some wait for approval, this raises.
        The same `message_id` again is a retry: it goes on with that turn, or returns its result.
        """
        turn = self._turn(thread, settings, output, context, arguments, variables)
        return await _sending(turn, message, message_id).run()

    def send_stream(
        self,
        thread: str,
        message: str | Message,
        arguments: Mapping[str, Any] | None = None,
        /,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: ContextT | None = None,
        message_id: str | None = None,
        **variables: Any,
    ) -> Stream[T]:
        """`send`, as a stream. It holds the thread until it is read to its end or left."""
        turn = self._turn(thread, settings, output, context, arguments, variables)
        return Stream(_sending(turn, message, message_id).run)

    async def resume(
        self,
        thread: str,
        decisions: Decisions | None = None,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: ContextT | None = None,
    ) -> FunctionResult[T]:
        """Finish a turn that was paused or cut short. Of a finished one, return the last answer.

        `decisions` settles some or all of the waiting calls. A call's first decision stands.
        `context` must be the turn's own, and the turn keeps its functions and its budget.
        """
        turn = self._turn(thread, settings, output, context)
        turn.decisions = checked_decisions(decisions)
        return await turn.run()

    def resume_stream(
        self,
        thread: str,
        decisions: Decisions | None = None,
        *,
        settings: SettingsLike = None,
        output: TypeForm[T] = AS_IT_IS,
        context: ContextT | None = None,
    ) -> Stream[T]:
        """`resume`, as a stream."""
        turn = self._turn(thread, settings, output, context)
        turn.decisions = checked_decisions(decisions)
        return Stream(turn.run)

    def as_function(
        self, thread: str | None = None, **options: Unpack[FunctionOptions]
    ) -> KernelFunction:
        """This assistant as a function of a message and of its instructions' variables.

        Each call is a conversation of its own that is not stored, unless a `thread` is named.
        """

        ask = self._answer_once if thread is None else functools.partial(self._answer_on, thread)
        return Delegate(self._prompt, self.kernel, ask, stored=thread is not None, **options)

    async def _answer_once(self, step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
        settings, said = self._settings_for(None), _said(values["message"])

        async def answer() -> FunctionResult[Any]:
            history = ChatHistory(messages=[*await self._instructions(values, said), said])
            service = self.kernel.services.get_model(settings)
            conversation = Conversation(self.kernel, service, history, settings, name=self.name)
            return await conversation.run(rendered=True)

        return await steps.as_part(Run(None, settings.budget), "turn", None, answer)

    async def _answer_on(
        self, thread: str, step: Invocation, values: dict[str, Any]
    ) -> FunctionResult[Any]:
        """The turn is a run of its own. What waits in it is put to whoever resumes the caller's."""
        assert step.run is not None
        pauses = step.may_pause and not (step.run.approver or self.kernel.approver)
        settings = PromptExecutionSettings(on_approval="pause" if pauses else None)

        def turn(arguments: Mapping[str, Any] | None = None) -> TurnRunner:
            runner = self._turn(thread, settings, None, None, arguments)
            runner.outer = step.run.journal if step.run else None
            return runner

        result = await _sending(turn(values), values["message"], step.key).run()
        while result.finish_reason == "approval":
            call, resumed = result.calls[0], turn()
            resumed.decisions = {call.id: relay(step, call)}
            result = await resumed.run()
        return result

    def _settings_for(self, caller: SettingsLike) -> PromptExecutionSettings:
        given = self._settings.merged(PromptExecutionSettings.of(caller))
        service, settings = self._choice.resolve(self.kernel, given)
        behavior = settings.function_call_behavior or FunctionCallBehavior.auto()
        if not behavior.auto_invoke:
            raise ConfigurationError("An assistant runs its own calls. Guard them with `approval`.")
        id = self.kernel.services.names_of(service)[0]
        return replace(settings, function_call_behavior=behavior, service_id=id)

    async def _instructions(self, variables: Mapping[str, Any], message: Message) -> list[Message]:
        values = KernelArguments(message.text)
        values.assign(variables)
        return await render(self._prompt, self.kernel, values)

    def _turn(
        self,
        thread: str,
        settings: SettingsLike,
        output: Any,
        context: Any,
        arguments: Mapping[str, Any] | None = None,
        keywords: Mapping[str, Any] | None = None,
    ) -> TurnRunner:
        chosen = self._settings_for(settings)
        if keywords:
            self.kernel.check_keywords(self._prompt, keywords, chosen)
        variables = {**(arguments or {}), **(keywords or {})}
        return TurnRunner(
            self.kernel,
            self.threads,
            thread,
            self.name,
            chosen,
            PromptExecutionSettings.of(settings).budget,
            functools.partial(self._instructions, variables),
            self._grace,
            output,
            context,
        )

    def __repr__(self) -> str:
        return f"Assistant({self.name!r})"


def _said(message: str | Message) -> Message:
    if isinstance(message, str) and message.strip():
        return Message.of("user", message)
    if isinstance(message, Message) and message.role == "user" and not message.calls:
        return message
    raise ArgumentError(f"Send text that is not blank, or a user's Message, not {message!r:.60}.")


def _sending(turn: TurnRunner, message: str | Message, id: str | None) -> TurnRunner:
    if id is not None:
        stored_name(id, "A message_id")
    turn.message, turn.message_id = _said(message), id
    return turn
