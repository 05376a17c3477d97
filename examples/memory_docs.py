"""Answers a question from Kernlet's own manual, with no API key.

    python examples/memory_docs.py "Which encoding must a prompt file have?"

It needs the `memory` and `local` extras. Set KERNLET_MODEL to use a better model.
"""

import asyncio
import os
import sys
from pathlib import Path

from kernlet import Kernel
from kernlet.memory import Memory

PAGES = sorted((Path(__file__).parent.parent / "docs").glob("*.md"))
PROMPT = """{{$passages}}

Answer from the text above, in a sentence or two: {{$question}}"""


async def main(question: str) -> None:
    memory = Memory("kernlet.db", "manual")
    for page in PAGES:
        await memory.add_file(page, chunk_size=500)  # a second run embeds only what changed
    matches = await memory.search(question, limit=3, hybrid=True)

    kernel = Kernel(os.environ.get("KERNLET_MODEL") or "local:")
    passages = "\n\n".join(match.text for match in reversed(matches))
    settings = {"temperature": 0, "max_tokens": 120}
    print(
        await kernel.invoke_prompt(PROMPT, passages=passages, question=question, settings=settings)
    )
    for match in matches:
        print(f"  {match.score:.2f} {Path(match.metadata['source']).name}:{match.metadata['line']}")


if __name__ == "__main__":
    asyncio.run(main(" ".join(sys.argv[1:]) or "What does a reducer drop?"))
