"""A prompt returns JSON, a step makes variables of it, and code routes on them.

Usage: classifier.py [MODEL] [REQUEST]
"""

import asyncio
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from kernlet import Kernel, KernelArguments


@dataclass
class Request:
    type: Literal["summary", "image"]
    text: str
    size: str = "1024x1024"


def to_variables(request: Request) -> KernelArguments:
    return KernelArguments(asdict(request))


def draw(text: str, size: str) -> str:
    return f"Ordered a {size} picture of: {text}"


async def main(model: str = "local:", request: str = "Draw a red fox, 512x512.") -> None:
    kernel = Kernel(model)
    assistant = kernel.add_plugin(Path(__file__).parent / "prompts" / "Assistant")
    variables = (await kernel.run(request, assistant["Classify"], to_variables)).variables
    step = assistant["Summarize"] if variables["type"] == "summary" else draw
    print(await kernel.invoke(step, variables))


asyncio.run(main(*sys.argv[1:]))
