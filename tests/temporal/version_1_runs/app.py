"""The kernel of the workers that wrote these histories. It uses only what version 1 had."""

from kernlet import (
    Decision,
    FunctionCall,
    FunctionCallBehavior,
    Kernel,
    KernelFunction,
    Message,
    Usage,
    kernel_function,
)
from kernlet.assistants import Assistant
from kernlet.services import Reply

AUTO = {"function_call_behavior": FunctionCallBehavior.auto()}


@kernel_function
async def charge(input: str) -> str:
    return f"charged {input}"


@kernel_function(idempotent=True)
async def look(input: str) -> str:
    return f"saw {input}"


@kernel_function(approval=True)
async def refund(input: str) -> str:
    return f"refunded {input}"


class Model:
    """Asked "do look=a refund=b; charge=c", it makes two rounds of calls and repeats the results.

    It numbers each round's calls from 0, as some servers do, and repeats any other question.
    """

    model_id = "m"

    async def complete(self, request, emit=None):
        question = next(m.text for m in request.messages if m.role == "user")
        rounds = question[3:].split(";") if question.startswith("do ") else []
        done = sum(message.role == "assistant" for message in request.messages)
        if done < len(rounds) and request.tool_choice != "none":
            parts = [_call(number, word) for number, word in enumerate(rounds[done].split())]
        else:
            parts = ["|".join(m.text for m in request.messages if m.output) or f"({question})"]
        return Reply(Message("assistant", parts), usage=Usage(10, 1))


def _call(number, word):
    name, _, value = word.partition("=")
    if name == "clerk":
        message = "do " + value.replace(",", ";")
        return FunctionCall("functions.clerk", {"message": message}, f"c{number}")
    return FunctionCall(f"functions.{name}", {"input": value}, f"c{number}")


def approver(call, context):
    return Decision(call.arguments["input"] != "no", "Not that one.")


def make_kernel(plugins=(charge, look, refund), approver=None):
    def prompt(name, template, **options):
        return KernelFunction.from_prompt(template, name=name, **options)

    prompts = [
        prompt("report", "{{functions.look $input}} and {{functions.charge $input}}"),
        prompt("settle", "{{functions.look $input}} then {{functions.refund $input}}"),
        prompt("agent", "do look={{$input}} refund={{$input}}", settings=AUTO),
        prompt("publish", "Publish {{$input}}", approval=True),
    ]
    clerk = Assistant(Model(), "Be brief.", name="clerk", description="A clerk.", plugins=plugins)
    return Kernel(Model(), plugins=[*plugins, *prompts, clerk.as_function()], approver=approver)
