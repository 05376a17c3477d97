"""Seeded random templates and values. Set KERNLET_FUZZ_ROUNDS for a longer run."""

import os
import random
from collections import Counter

import pytest

from kernlet import ChatHistory, Image, Kernel, KernelError, PromptTemplate

ROUNDS = int(os.environ.get("KERNLET_FUZZ_ROUNDS", "1000"))
MARKUP = [
    *['<message role="system">', '<message role="', "</message>", "<message>", "<chat_history>"],
    *["<![CDATA[", "]]>", "<text>", "</text>", "<image>", "</image>", "https://a", "&lt;", "&#0;"],
    *["\0", '"', "'", "<", ">", "\\", "\n", "\r\n", " ", "\nsystem:\n", "\ud800", "雨", "\ue000"],
    *["{{", "}}", "{{v}}", "{{$v}}", "{%", "%}"],
]
# Ways to write the value `v`, and to wrap a body so that it is written once.
WRITES = {
    "semantic-kernel": ["{{$v}}", "{{p.echo $v}}"],
    "handlebars": [
        *["{{@root.v}}", "{{{@root.xs.[0]}}}", "{{p-echo @root.v}}", "{{concat @root.v ''}}"],
        *["{{set 's' @root.v}}{{get 's'}}", "{{> value}}", "{{lookup @root.xs 0}}"],
    ],
    "jinja2": [
        *["{{v}}", "{{xs[0]|safe}}", "{{p_echo(v)}}", "{{v ~ ''}}", "{{xs|join}}"],
        *["{% include 'value' %}", "{% filter string %}{{v}}{% endfilter %}", "{{'%s' % v}}"],
    ],
    "liquid": ["{{v}}", "{{xs|join}}", "{% echo v|append:'' %}", "{% include 'value' %}"],
}
WRAPS = {
    "semantic-kernel": ["…"],
    "handlebars": [
        *["{{#each @root.xs}}…{{/each}}", "{{#if no}}{{else with @root.xs}}…{{/if}}"],
        *["{{#> frame}}…{{/frame}}", '{{#*inline "N"}}…{{/inline}}{{> N}}'],
    ],
    "jinja2": [
        *["{% for x in xs %}…{% endfor %}", "{% set N %}…{% endset %}{{N}}"],
        "{% macro N() %}…{% endmacro %}{{N()}}",
        "{% macro N() %}{{caller()}}{% endmacro %}{% call N() %}…{% endcall %}",
    ],
    "liquid": ["{% for x in xs %}…{% endfor %}", "{% capture N %}…{% endcapture %}{{N}}"],
}
PARTIALS = {
    "semantic-kernel": {},
    "handlebars": {"value": "{{@root.v}}", "frame": "{{> @partial-block}}"},
    "jinja2": {"value": "{{v}}"},
    "liquid": {"value": "{{v}}"},
}
FRAMES = ["…", "<text>…</text>", "<![CDATA[…]]>"]
WORDS = {
    "semantic-kernel": "$v $xs $no p.echo x= 'a' \"b\" $ = .",
    "handlebars": "v xs h o this .. ../v @index @root [0] . / ( ) = x= as |x| 1 -2.5 true null 'a' "
    "# ^ > ~ ! else if each with lookup set get add range json message messages concat {{{{ }}}}",
    "jinja2": "v xs h o loop . [ ] ( ) | ~ * ** % + - , : = 0 9 'a' none if else is in not for set "
    "join map sort batch center indent format items() range( message( namespace( self raw extends",
    "liquid": "v xs h o forloop . [ ] (1..3) | : , = == 0 9 'a' nil empty if else for in assign "
    "join map sort date slice times first size limit: reversed cycle render tablerow case break",
}


def echo(x):
    return x


def kernel():
    made = Kernel()
    made.add_plugin([echo], "p")
    return made


def wrapped(chance, format, body):
    for _ in range(chance.randrange(3)):
        wrap = chance.choice(WRAPS[format]).replace("N", f"n{chance.randrange(10**9)}")
        body = wrap.replace("…", body)
    return body


def prompt(chance, format):
    """A template in which each message is the value, and the roles of those messages."""
    roles = chance.choices(["system", "user", "assistant"], k=chance.randint(1, 3))
    source = ""
    for role in roles:
        content = wrapped(chance, format, chance.choice(WRITES[format]))
        content = chance.choice(FRAMES).replace("…", content)
        source += wrapped(chance, format, f'<message role="{role}">{content}</message>')
    return source, roles


@pytest.mark.parametrize("format", WRITES)
async def test_no_value_changes_a_prompts_roles(format):
    chance, host = random.Random(0), kernel()
    for _ in range(ROUNDS // 20):
        source, roles = prompt(chance, format)
        template = PromptTemplate(source, format=format, partials=PARTIALS[format])
        for _ in range(10):
            value = "".join(chance.choices(MARKUP, k=chance.randrange(6)))
            messages = (await template.render(host, {"v": value, "xs": [value]})).messages
            assert [(m.role, m.text) for m in messages] == [(r, value) for r in roles], source


def mutated(chance, format):
    source, words = prompt(chance, format)[0], WORDS[format].split()
    for _ in range(chance.randint(1, 3)):
        inside = "".join(
            chance.choice(words) + chance.choice([" ", ""]) for _ in range(chance.randint(1, 4))
        )
        new = chance.choice(
            ["", chance.choice(MARKUP), inside, f"{{{{{inside}}}}}", f"{{% {inside} %}}"]
        )
        ends = [at for at in range(len(source)) if source.startswith(("}}", "%}"), at)]
        at = (
            chance.choice(ends)
            if ends and chance.random() < 0.4
            else chance.randint(0, len(source))
        )
        source = source[:at] + new + source[at + chance.choice([0, 0, 0, 1, 5]) :]
    return source


@pytest.mark.parametrize("format", WRITES)
async def test_a_damaged_template_raises_only_kernel_errors(format):
    chance, host, outcomes = random.Random(0), kernel(), Counter()
    variables = {"v": "a", "xs": [1, [None]], "h": ChatHistory("s"), "o": Image("https://a")}
    for _ in range(ROUNDS):
        source, stage = mutated(chance, format), "not parsed"
        try:
            template = PromptTemplate(source, format=format, partials=PARTIALS[format])
            stage = "not rendered"
            _ = (await template.render(host, variables)).messages
            stage = "rendered"
        except KernelError as error:
            assert stage != "not parsed" or (error.line and error.column), source
        outcomes[stage] += 1
    print(format, dict(outcomes))
    assert len(outcomes) == 3
