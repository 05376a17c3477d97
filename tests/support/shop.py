"""Functions that note each time they run, for tests of pauses and cancellations."""

import asyncio

from kernlet import FunctionCall, FunctionContext, kernel_function


class Shop:
    def __init__(self):
        self.ran, self.keys = [], []
        self.entered, self.leave = asyncio.Event(), asyncio.Event()

    @kernel_function
    async def note(self, ctx: FunctionContext, text: str = "") -> str:
        self.ran.append(("note", text, ctx.context))
        self.keys.append(ctx.idempotency_key)
        return f"noted {len(self.ran)}"

    @kernel_function(approval=True)
    async def refund(self, ctx: FunctionContext, amount: int) -> str:
        self.ran.append(("refund", amount, ctx.context))
        return f"refunded {amount}"

    @kernel_function
    async def pay(self) -> str:
        self.entered.set()
        await self.leave.wait()
        self.ran.append("pay")
        return "paid"

    @kernel_function(read_only=True)
    async def look(self) -> str:
        self.entered.set()
        await asyncio.Event().wait()


def refund(amount=5, **fields):
    return FunctionCall("Shop.refund", {"amount": amount}, **fields)


def note(text="", **fields):
    return FunctionCall("Shop.note", {"text": text}, **fields)


def approving(calls):
    return {call.id: True for call in calls}
