"""CPU time to render a parsed template to chat messages, in Kernlet and in Semantic Kernel.

    python benchmarks/templates.py

Each library runs in a process of its own, on the same templates and values. The messages that
they make must agree but for white space, which Semantic Kernel's Handlebars trims differently.

A Kernlet template remembers how its markup was laid out. "New layout" is the time without that: of
a first rendering, or of one whose loops and conditions turn out as they have not lately.
"""

import asyncio
import functools
import hashlib
import json
import statistics
import subprocess
import sys
import time

from peers import interpreter

ROUNDS = 3
ROLES = ("user", "assistant")
SENTENCE = "The quick brown fox jumps over the lazy dog, and then it goes home to sleep. "


def cases():
    """Each case's name, language, source and values."""
    question = {"topic": "foxes", "question": "Where does the fox sleep?"}
    notes = {f"note{n}": f"{n}. {SENTENCE}" for n in range(100)}
    for format, mark in (("semantic-kernel", "$"), ("handlebars", "")):
        small = (
            '<message role="system">You answer questions about {{§topic}}. Be brief.</message>\n'
            '<message role="user">{{§question}}</message>'
        )
        turns = "\n".join(
            f'<message role="{ROLES[n % 2]}">{SENTENCE * 12}{{{{§{name}}}}}</message>'
            for n, name in enumerate(notes)
        )
        document = small.replace("{{§question}}", "{{§text}}\n{{§question}}")
        for name, source, values in (
            ("small", small, question),
            ("100 kB in 100 messages", turns, notes),
            ("100 kB in one value", document, question | {"text": SENTENCE * 1300}),
        ):
            yield name, format, source.replace("§", mark), values
    # Semantic Kernel refuses a list unless it is trusted, which also spares it the escaping.
    loop = '{{#each turns}}<message role="{{role}}">{{text}}</message>\n{{/each}}'
    rows = [{"role": ROLES[n % 2], "text": SENTENCE * 13} for n in range(100)]
    yield "100 kB from a loop", "handlebars", loop, {"turns": rows}


def kernlet_renderer(format, source, values, *, new_layout=False):
    from kernlet import Kernel, KernelArguments, PromptTemplate
    from kernlet.templates import RenderedPrompt

    kernel, arguments = Kernel(), KernelArguments(values)
    template = PromptTemplate(source, format=format)

    async def render():
        rendered = await template.render(kernel, arguments)
        return (RenderedPrompt(rendered.segments) if new_layout else rendered).messages

    return render, lambda message: (message.role, message.text)


def sk_renderer(format, source, values):
    from semantic_kernel import Kernel
    from semantic_kernel import prompt_template as sk
    from semantic_kernel.contents import ChatHistory
    from semantic_kernel.functions import KernelArguments

    kernel, arguments = Kernel(), KernelArguments(**values)
    kind = sk.HandlebarsPromptTemplate if format == "handlebars" else sk.KernelPromptTemplate
    template = kind(
        prompt_template_config=sk.PromptTemplateConfig(template=source, template_format=format),
        allow_dangerously_set_content=any(isinstance(value, list) for value in values.values()),
    )

    async def render():
        return ChatHistory.from_rendered_prompt(await template.render(kernel, arguments)).messages

    return render, lambda message: (message.role.value, message.content)


RENDERERS = {
    "kernlet": kernlet_renderer,
    "new layout": functools.partial(kernlet_renderer, new_layout=True),
    "sk": sk_renderer,
}


async def measure(library):
    """For each case, microseconds of CPU a rendering, and a digest of the messages."""
    results = []
    for _, *case in cases():
        render, read = RENDERERS[library](*case)
        said = [(role, text.split()) for role, text in map(read, await render())]
        count, start = 0, time.process_time()
        while (used := time.process_time() - start) < 0.5:
            for _ in range(20):
                await render()
            count += 20
        results.append((used / count * 1e6, hashlib.sha256(repr(said).encode()).hexdigest()))
    return results


def run(library):
    python = interpreter("sk" if library == "sk" else "kernlet")
    return json.loads(subprocess.check_output([python, __file__, library]))


def main():
    rounds = [list(map(run, RENDERERS)) for _ in range(ROUNDS)]
    print("| Language | Prompt | Kernlet, µs | Semantic Kernel, µs | Ratio | New layout, µs |")
    print("| --- | --- | --- | --- | --- | --- |")
    for index, (name, format, _, _) in enumerate(cases()):
        if len({results[index][1] for r in rounds for results in r}) != 1:
            sys.exit(f"The libraries made different messages for {format}, {name}.")
        ours, new, theirs = (statistics.median(r[n][index][0] for r in rounds) for n in range(3))
        figures = f"{ours:,.1f} | {theirs:,.1f} | {theirs / ours:.1f}× | {new:,.1f}"
        print(f"| {format} | {name} | {figures} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(asyncio.run(measure(sys.argv[1]))))
    else:
        main()
