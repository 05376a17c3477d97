"""How planning ends when it does not end well."""

from collections.abc import Sequence

from kernlet import DocumentError, KernelError, TemplateError

_SHOWN = 20


class PlanError(KernelError):
    """A plan did not pass its check, so nothing ran. Each of `problems` has its place."""

    def __init__(self, problems: Sequence[TemplateError], template: str = "") -> None:
        super().__init__(problems, template)
        self.problems, self.template = list(problems), template

    def __str__(self) -> str:
        lines = ["The plan cannot run:", *map(str, self.problems[:_SHOWN])]
        more = len(self.problems) - _SHOWN
        return "\n".join(lines + [f"And {more} more."] * (more > 0))


class PlanStepError(DocumentError):
    """A step failed, for the reason in `__cause__`. `call_results` has the steps before it."""


class CannotPlan(KernelError):
    """The model, or a plan that reached `give_up`, says that the functions cannot meet the goal."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The goal cannot be met: {self.reason}"
