"""A support assistant. Usage: support.py MODEL "question", then support.py MODEL yes (or no)"""

import sys
from pathlib import Path
from typing import TypedDict

from kernlet import ChatHistory, Kernel, kernel_function, run_sync

ROLE = "You are a shop's support assistant."
SETTINGS = {"function_call_behavior": "auto", "budget": {"calls": 6, "tokens": 20_000}}
PRICES = {"A1": 120, "B2": 15}


class Answer(TypedDict):
    reply: str
    resolved: bool


@kernel_function(read_only=True)
def price(order: str) -> int:
    return PRICES[order]


@kernel_function(read_only=True)
def policy() -> str:
    return "Damaged goods are refunded in full."


@kernel_function(approval=True)
def refund(order: str) -> str:
    return f"Refunded ${PRICES.pop(order)}."


def support(model, said: str, saved: Path) -> Answer | str:
    kernel = Kernel(model, plugins=[[price, policy, refund]])
    history = ChatHistory.from_json(saved.read_bytes()) if saved.exists() else ChatHistory(ROLE)
    if not (decisions := {call.id: said == "yes" for call in history.pending_calls}):
        history.add_user_message(said)
    try:
        result = run_sync(kernel.chat(history, SETTINGS, output=Answer, decisions=decisions))
    finally:
        saved.write_text(history.to_json(), "utf-8")
    return f"Approve {[call.arguments for call in result.calls]}?" if result.calls else result.value


if __name__ == "__main__":
    print(support(sys.argv[1], sys.argv[2], Path("support.json")))
