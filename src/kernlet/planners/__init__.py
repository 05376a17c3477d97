"""Planners: a model works out which functions meet a goal."""

from kernlet.planners.errors import CannotPlan, PlanError, PlanStepError
from kernlet.planners.handlebars import HandlebarsPlanner
from kernlet.planners.plan import HandlebarsPlan
from kernlet.planners.stepwise import Step, StepwisePlanner, StepwiseResult

__all__ = [
    "CannotPlan",
    "HandlebarsPlan",
    "HandlebarsPlanner",
    "PlanError",
    "PlanStepError",
    "Step",
    "StepwisePlanner",
    "StepwiseResult",
]
