"""Functions for plans to call. Each call is noted in `ran`."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

from pydantic import BaseModel

from kernlet import Kernel, kernel_function
from kernlet.filters import Invocation


@dataclass
class Address:
    city: str
    zip: str | None = None


@dataclass
class Line:
    item: str
    count: int
    price: float


class Order(BaseModel):
    id: int
    address: Address
    lines: list[Line]
    placed: date
    notes: dict[str, int] = {"a": 1, "b": 2}
    parent: "Order | None" = None


class Shop:
    @kernel_function
    async def order(self, id: int) -> Order:
        """Find an order."""
        lines = [Line("tea", 2, 1.5), Line("cup", 1, 4.0)]
        return Order(id=id, address=Address("Oslo"), lines=lines, placed=date(2027, 1, 2))

    @kernel_function
    async def shipping(self, to: Address, speed: Literal["slow", "fast"] = "slow") -> int:
        return len(to.city) * (2 if speed == "fast" else 1)

    @kernel_function
    async def cost(self, line: Line) -> float:
        return line.count * line.price

    @kernel_function
    async def times(self, a: int, b: int = 2) -> int:
        return a * b

    @kernel_function
    async def total(self, numbers: list[int]) -> int:
        return sum(numbers)

    @kernel_function
    async def upper(self, text: str) -> str:
        return text.upper()

    @kernel_function
    async def is_open(self) -> bool:
        return True

    @kernel_function
    async def status(self) -> Literal["new", "sent"]:
        return "new"

    @kernel_function
    async def anything(self, value=None):
        return value

    @kernel_function
    async def fail(self) -> int:
        raise ZeroDivisionError("no")


def shop_kernel(*services, **options):
    kernel, ran = Kernel(services, plugins=[Shop()], **options), []

    @kernel.add_filter
    async def note(context: Invocation, next):
        if context.function.plugin_name:
            ran.append(context.function.name)
        await next(context)

    return kernel, ran
