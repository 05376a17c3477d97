import pytest

from kernlet import (
    ApprovalRequired,
    ArgumentError,
    BudgetExceeded,
    FunctionCall,
    FunctionContext,
    FunctionError,
    KernelFunction,
)
from kernlet.planners import CannotPlan, HandlebarsPlan, PlanStepError
from kernlet.testing import ScriptedChat
from tests.planners.shop import shop_kernel
from tests.support.chats import AUTO, asking, outputs


async def test_a_plan_is_text_that_runs_again_with_no_model():
    kernel, _ = shop_kernel()
    plan = HandlebarsPlan(
        str(HandlebarsPlan('\ufeff{{set "x" (Shop-times n)}}\r\nIt is {{x}}.\r\n'))
    )
    assert (await plan.invoke(kernel, {"n": 1})).text == "It is 2."
    result = await plan.invoke(kernel, {"N": "4"})
    assert (result.text, result.variables["x"]) == ("It is 8.", 8)
    assert [(s.call.name, s.call.arguments, s.value) for s in result.call_results] == [
        ("Shop.times", {"a": "4"}, 8)
    ]


@pytest.mark.parametrize(
    ("step", "cause"), [("{{Shop-fail}}", ZeroDivisionError), ("{{Shop-times n}}", ArgumentError)]
)
async def test_a_failure_names_its_step_and_keeps_the_results(step, cause):
    kernel, _ = shop_kernel()
    with pytest.raises(
        PlanStepError, match=r"line 2, column \d: Step 2, Shop\.\w+, failed"
    ) as caught:
        await HandlebarsPlan("{{Shop-times 5}}\n" + step).invoke(kernel, {"n": "many"})
    assert isinstance(caught.value.__cause__, cause)
    assert [done.value for done in caught.value.call_results] == [10]


async def test_approval_budgets_and_context_apply():
    def pay(c: FunctionContext):
        return c.context

    kernel, ran = shop_kernel(ScriptedChat("a", "b"))
    think = KernelFunction.from_prompt("{{$input}}", name="think")
    kernel.add_plugin([KernelFunction.from_method(pay, approval=True), think], "p")
    with pytest.raises(ApprovalRequired) as caught:
        await HandlebarsPlan("{{Shop-times 1}}{{p-pay}}").invoke(kernel)
    assert len(caught.value.call_results) == 1
    kernel.approver = lambda call, context: True
    assert (await HandlebarsPlan("{{p-pay}}").invoke(kernel, context="ann")).text == "ann"

    ran.clear()
    many = HandlebarsPlan("{{#each (range 100)}}{{Shop-times this}}{{/each}}")
    with pytest.raises(BudgetExceeded) as caught:
        await many.invoke(kernel, settings={"budget": {"calls": 3}})
    assert (len(ran), len(caught.value.call_results)) == (3, 3)
    with pytest.raises(BudgetExceeded, match="tokens"):
        await HandlebarsPlan("{{p-think (p-think 1)}}").invoke(
            kernel, settings={"budget": {"tokens": 1}}
        )


@pytest.mark.parametrize("reason", ['"Too late."', 'reason="Too late."'])
async def test_a_plan_that_reaches_give_up(reason):
    with pytest.raises(CannotPlan) as caught:
        await HandlebarsPlan("{{#if n}}{{give_up " + reason + "}}{{/if}}").invoke(
            shop_kernel()[0], {"n": 1}
        )
    assert caught.value.reason == "Too late."


async def test_a_plan_is_a_function():
    kernel, _ = shop_kernel(ScriptedChat(FunctionCall("plans.square", {"n": "7"}), "Done."))
    function = HandlebarsPlan("{{Shop-times n n}}").as_function(kernel, "square", "Squares.")
    kernel.add_plugin([function], "plans")
    assert function.metadata.input_schema["required"] == ["n"]
    assert (await kernel.run("3", "plans.square", "plans.square")).text == "81"
    assert outputs((await kernel.chat(asking(), AUTO)).history) == ["49"]


@pytest.mark.parametrize(("kind", "told"), [(FunctionError, True), (ValueError, False)])
async def test_only_a_function_error_is_quoted_to_the_caller_and_the_model(kind, told):
    def find():
        raise kind("Try another id.")

    kernel, _ = shop_kernel(ScriptedChat(FunctionCall("plans.go", {}), "Done."))
    kernel.add_plugin([find], "p")
    plan = HandlebarsPlan("{{p-find}}")
    with pytest.raises(PlanStepError) as caught:
        await plan.invoke(kernel)
    assert str(caught.value.__cause__) == "Try another id."
    kernel.add_plugin([plan.as_function(kernel, "go")], "plans")
    (output,) = outputs((await kernel.chat(asking(), AUTO)).history)
    assert ("another id" in str(caught.value), "another id" in output) == (told, told)


def test_a_plan_is_drawn():
    template = """{{#if (Shop-is_open)}}{{#each xs}}{{Shop-upper (Shop-times this)}}{{/each}}
    {{else}}{{Shop-upper '"]<b>'}}{{/if}}{{Shop.status}}"""
    assert [
        line.strip() for line in HandlebarsPlan(template).to_mermaid(shop_kernel()[0]).split("\n")
    ] == [
        "flowchart TD",
        'n0(["start"])',
        *('n1["Shop-is_open"]', "n0 --> n1"),
        *('n2{"if (Shop-is_open)"}', "n1 --> n2"),
        *('n3{"each xs"}', "n2 -->|then| n3"),
        *('n4["Shop-times this"]', "n3 -->|next| n4"),
        *('n5["Shop-upper (Shop-times)"]', "n4 --> n5", "n5 --> n3"),
        *('n6["Shop-upper #39;#34;#93;#60;b#62;#39;"]', "n2 -->|else| n6"),
        *('n7["Shop.status"]', "n3 -->|done| n7", "n6 --> n7"),
        *('n8(["end"])', "n7 --> n8"),
    ]
