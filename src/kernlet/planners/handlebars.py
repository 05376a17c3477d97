"""Has a model write a plan, and mend it until it passes the check."""

from collections.abc import Mapping
from typing import Any

from kernlet import (
    ChatHistory,
    ConfigurationError,
    FunctionCallBehavior,
    Kernel,
    KernelArguments,
    KernelError,
    KernelFunction,
    Message,
)
from kernlet.contents import to_text
from kernlet.planners.checker import reason_of
from kernlet.planners.common import PromptSource, function_manual, load_prompt, measured, steady
from kernlet.planners.errors import CannotPlan, PlanError
from kernlet.planners.plan import HandlebarsPlan
from kernlet.planners.replies import faulty, plan_in
from kernlet.settings import SettingsLike
from kernlet.templates import handlebars as tree

_PREVIEW = 500


class HandlebarsPlanner:
    """Writes plans. It runs no function.

    Args:
        functions: The functions, plugins or names that a plan may call. `None` is all.
        exclude: Those that it may not.
        max_repairs: How often a faulty plan goes back to the model.
        prompt: Replaces `prompts/handlebars_plan.yaml`.
    """

    def __init__(
        self,
        *,
        functions: Any = None,
        exclude: Any = (),
        allow_loops: bool = True,
        max_repairs: int = 2,
        prompt: PromptSource = None,
        settings: SettingsLike = None,
    ) -> None:
        if max_repairs < 0:
            raise ConfigurationError("max_repairs cannot be negative.")
        self._scope = FunctionCallBehavior.auto(functions, exclude=exclude)
        self._allow_loops, self._max_repairs, self._settings = allow_loops, max_repairs, settings
        config = load_prompt(prompt, "handlebars_plan", "goal", "functions", "attempts")
        self._prompt, self._own_prompt = KernelFunction.from_prompt(config), prompt is None

    async def create_plan(
        self,
        kernel: Kernel,
        goal: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        context: Any = None,
    ) -> HandlebarsPlan:
        """A plan that has passed its check. The model sees the start of each argument.

        Raises:
            CannotPlan: The model says that the functions cannot meet the goal.
            PlanError: Its last repair was still faulty.
        """

        async def create_plan() -> HandlebarsPlan:
            return await self._create(kernel, goal, KernelArguments(arguments))

        with measured("handlebars", "create") as measure:
            result = await kernel.invoke(create_plan, settings=self._settings, context=context)
            measure.outcome, measure.usage = "created", result.usage
        plan: HandlebarsPlan = result.value
        return plan

    async def _create(
        self, kernel: Kernel, goal: str, arguments: KernelArguments
    ) -> HandlebarsPlan:
        functions, exclude = self._scope.functions, self._scope.exclude
        attempts = ChatHistory()
        variables = {
            "goal": goal,
            "functions": function_manual(kernel.plugins.select(functions, exclude)),
            "arguments": {name: _preview(value) for name, value in arguments.items()},
            "allow_loops": self._allow_loops,
            "attempts": attempts,
        }
        settings = steady(kernel, self._settings) if self._own_prompt else self._settings
        while True:
            reply = await kernel.invoke(self._prompt, variables, settings=settings)
            try:
                if reply.finish_reason == "length":
                    raise faulty("The reply was cut off. Write a shorter plan.", reply.text)
                plan = HandlebarsPlan(
                    plan_in(reply.text),
                    functions=functions,
                    exclude=exclude,
                    allow_loops=self._allow_loops,
                    inputs=list(arguments),
                )
                _raise_if_it_gives_up(plan)
                plan.check(kernel, arguments)
                return plan
            except PlanError as error:
                if len(attempts) // 2 == self._max_repairs:
                    raise
                attempts.add_assistant_message(error.template or "(nothing)")
                request = f"{error}\nReply with the whole plan again, corrected."
                attempts.add(Message.follow_up(request))


def _preview(value: Any) -> str:
    try:
        text = to_text(value)
    except KernelError:
        return f"(a {type(value).__name__})"
    return text[:_PREVIEW] + "…" * (len(text) > _PREVIEW)


def _raise_if_it_gives_up(plan: HandlebarsPlan) -> None:
    """Only where it is sure to: in a branch, `give_up` is part of a plan that may well work."""
    for node in plan.tree:
        if isinstance(node, tree.Output) and isinstance(node.expression, tree.Call):
            reason = reason_of(node.expression)
            if isinstance(reason, tree.Literal):
                raise CannotPlan(to_text(reason.value) or "The model gave no reason.")
