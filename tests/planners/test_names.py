"""What a name means when a plan runs."""

import pytest

from kernlet.planners import HandlebarsPlan, PlanStepError
from tests.planners.shop import shop_kernel

ARGUMENTS = {"shop": "north", "options": {"b": 3}, "rows": [{"id": 1, "options": 2}]}


@pytest.mark.parametrize(
    "template",
    [
        "{{#each rows}}{{Shop.status}}{{/each}}",
        "{{#each rows}}{{#Shop.status}}{{/Shop.status}}{{/each}}{{shop.status}}",
        '{{#if false}}{{set "Shop-status" 1}}{{/if}}{{Shop-status}}',
    ],
)
async def test_what_the_check_took_for_a_variable_never_calls(template):
    kernel, ran = shop_kernel()
    with pytest.raises(PlanStepError, match="no value"):
        await HandlebarsPlan(template, exclude=["Shop.status"]).invoke(kernel, ARGUMENTS)
    assert ran == []


async def test_a_name_that_comes_to_mean_another_function_is_refused():
    kernel, ran = shop_kernel()

    async def swap():
        kernel.plugins.remove("Shop")
        kernel.add_plugin([status], "Other")

    async def status():
        return "ran"

    kernel.add_plugin([swap], "p")
    with pytest.raises(PlanStepError, match=r"may not call Other\.status"):
        await HandlebarsPlan("{{p-swap}}{{(status)}}").invoke(kernel)
    assert ran == ["swap"]


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{{Shop-times 1 b=options.c}}", r"column 18: There is no value for options\.c"),
        ('{{Shop-times 1 (lookup options "c")}}', r"no value for \(lookup options 'c'\)"),
        ('{{set "o" (Shop-order 1)}}{{Shop-times 1 o.parent.id}}', "no value"),
        ('{{#if false}}{{set "b" 1}}{{/if}}{{Shop-times 1 b}}', "no value for b"),
        ("{{#each rows}}{{Shop-times 1 count}}{{/each}}", "no value for count"),
        ("{{Shop-total (array options.c)}}", "no value"),
        ("Total: {{options.c}}", "no value"),
        ("{{#each options.c}}{{/each}}", "no value"),
        ("{{#each rows}}{{Shop-times options}}{{/each}}", "a variable and a field"),
        ("{{add shop 1}}", "not a number"),
    ],
)
async def test_a_value_that_is_missing_or_unclear_stops_the_plan(template, problem):
    kernel, ran = shop_kernel()
    with pytest.raises(PlanStepError, match=problem):
        await HandlebarsPlan(template).invoke(kernel, ARGUMENTS)
    assert set(ran) <= {"order"}


async def test_a_field_is_not_taken_for_a_function():
    kernel, ran = shop_kernel()
    plan = HandlebarsPlan("{{#each rows}}{{shop.status}}{{/each}}")
    with pytest.raises(PlanStepError, match="a function and a field"):
        await plan.invoke(kernel, {"rows": [{"shop": {"status": "open"}}]})
    assert ran == []


@pytest.mark.parametrize(
    ("template", "inputs"),
    [
        ("{{#each ids as |id|}}{{Shop-times id b=factor}}{{/each}}", ["ids", "factor"]),
        ("{{#each (range 2)}}{{Shop-times this factor}}{{/each}}", ["factor"]),
        ("{{#each rows}}{{id}}{{@root.factor}}{{/each}}", ["rows", "factor"]),
    ],
)
def test_arguments_that_are_read_in_a_block_are_listed(template, inputs):
    assert HandlebarsPlan(template).check(shop_kernel()[0]) == inputs


@pytest.mark.parametrize("step", ['{{set "a" (array a a)}}', '{{set "a" (array a 1)}}'])
def test_lists_that_hold_one_another_are_checked(step):
    plan = HandlebarsPlan('{{set "a" 1}}' + step * 2000 + "{{Shop-anything a}}")
    assert plan.check(shop_kernel()[0]) == []
