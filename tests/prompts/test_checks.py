import pytest

from kernlet.prompts.checks import find_problems
from tests.support.files import write


def problems(folder, format, template):
    config = {"template_format": format, "input_variables": [{"name": "user"}]}
    write(folder, {"skprompt.txt": template, "config.json": config})
    return [f"{found.line}:{found.column} {found.problem}" for found in find_problems(folder)]


@pytest.mark.parametrize(
    ("format", "template"),
    [
        ("handlebars", "{{Time.now}} {{#Hall.seats}}x{{/Hall.seats}} {{user.name}}"),
        ("jinja2", "{{ time.date() }} {{ User }}"),
        ("handlebars", '{{!-- }} <message role="bot"> --}}{{! <message role="bot"> }}'),
        ("jinja2", '{# <message role="bot"> #}'),
        ("liquid", '{% comment %}<message role="bot">{% endcomment %}'),
        (
            "handlebars",
            '{{#if user}}<message role="user">{{else}}<message role="system">{{/if}}</message>',
        ),
        ("semantic-kernel", '<message role="user" name="a>b"/>'),
        ("semantic-kernel", '{{today}} <message role="{{$user}}"/> <message>'),
    ],
)
def test_a_sound_prompt_raises_no_alarm(tmp_path, format, template):
    assert problems(tmp_path, format, template) == []


@pytest.mark.parametrize(
    ("format", "template", "problem"),
    [
        ("handlebars", "{{usr.name}}", "1:3 The variable 'usr' is not declared. Did you mean"),
        ("handlebars", "{{order.id}}\n{{order}}", "2:3 The variable 'order'"),
        ("handlebars", '{{#message role="usr"}}{{/message}}', "1:18 'usr' is not"),
        ("jinja2", '<message role="chat-bot"></message>', "1:16 'chat-bot' is not"),
        ("jinja2", '<message role="user"></message>\n<message role="user">', "2:1 This message"),
        ("semantic-kernel", "Hi {{user}}", "1:6 This calls a function. Write $user"),
        ("liquid", "system:\nHi\n{{user.role}}:\nx", "3:1 A value starts no message"),
    ],
)
def test_a_fault_is_found_at_its_place(tmp_path, format, template, problem):
    (found,) = problems(tmp_path, format, template)
    assert found.startswith(problem)
