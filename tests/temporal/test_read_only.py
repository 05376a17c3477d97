from kernlet import KernelFunction, kernel_function
from kernlet.assistants import Assistant
from tests.support.chats import AUTO, asking
from tests.support.provider import call


async def test_steps_on_a_worker_are_guarded_as_in_one_process(provider, serve, runs, queue):
    ran, asked = [], []

    @kernel_function(read_only=True)
    def read():
        ran.append("read")

    def erase():
        ran.append("erase")

    def refuse(call, context):
        asked.append(call.name)
        return False

    sweep = KernelFunction.from_prompt("{{p.read}}{{p.erase}}", name="sweep")
    clerk = Assistant(provider.kernel(erase, approver=refuse), name="clerk").as_function()
    await serve(provider.kernel(read, erase, sweep, clerk, approval="writes", approver=refuse))
    provider.script(call("p-sweep"), call("p-clerk", message="Go."), call("p-erase"))
    run = await runs.chat(queue, asking(), AUTO)
    await run.result()
    assert (asked, ran) == (["p.erase", "p.erase"], ["read"])
