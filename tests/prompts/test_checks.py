import pytest

from kernlet import Kernel
from kernlet.plugins import TextPlugin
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


SYSTEM, USER, END = '<message role="system">', '<message role="user">', "</message>"


@pytest.mark.parametrize(
    ("format", "template"),
    [
        ("semantic-kernel", SYSTEM + "Be brief.\n" + USER + "{{$user}}" + END),
        ("jinja2", SYSTEM + "{% if user %}a{% else %}b{% endif %}" + USER + END),
        ("jinja2", SYSTEM + "{% for x in user %}" + USER + END + "{% endfor %}"),
        ("liquid", SYSTEM + "<![CDATA[" + END + "]]>" + USER + END),
        ("handlebars", SYSTEM + '{{#message role="user"}}a{{/message}}' + USER + END),
    ],
)
def test_a_message_that_is_open_at_the_next_is_found(tmp_path, format, template):
    assert problems(tmp_path, format, template) == ["1:1 This message has no </message>."]


def test_unclosed_cdata_is_found(tmp_path):
    template = SYSTEM + "<![CDATA[a" + END + USER + "<![CDATA[b]]>" + END
    (found,) = problems(tmp_path, "semantic-kernel", template)
    assert found.startswith("1:1 A <![CDATA[ in this message needs")


@pytest.mark.parametrize(
    ("format", "template"),
    [
        ("semantic-kernel", USER + "<![CDATA[" + SYSTEM + "]]>" + END),
        ("semantic-kernel", USER + "{{ '" + SYSTEM + "' }}" + END),
        (
            "jinja2",
            "{% if user %}" + USER + "{% endif %}{% if not user %}" + SYSTEM + "{% endif %}" + END,
        ),
    ],
)
def test_a_tag_that_opens_no_second_message_raises_no_alarm(tmp_path, format, template):
    assert problems(tmp_path, format, template) == []


def with_kernel(folder, format, template, **more):
    kernel = Kernel()
    kernel.add_plugin(TextPlugin(), "text")
    config = {"template_format": format, "input_variables": [{"name": "user"}], **more}
    write(folder, {"skprompt.txt": template, "config.json": config})
    return find_problems(folder, kernel)


@pytest.mark.parametrize(
    ("format", "template"),
    [
        ("semantic-kernel", "{{text.NAME $user}}"),
        ("handlebars", "{{#if user}}{{json (text-NAME user)}}{{/if}}{{user.name}}"),
        ("handlebars", "{{text.NAME}}{{#each user}}{{content-type}}{{/each}}"),
        ("handlebars", "{{text-NAME}}"),
        ("jinja2", "{% macro m() %}{% endmacro %}{{ m() }}{{ text_NAME(user.strip()) }}"),
        ("jinja2", "{% for i in range(2) %}{{ loop.cycle(1) }}{{ text.NAME('a') }}{% endfor %}"),
    ],
)
def test_a_kernel_tells_a_function_from_a_slip(tmp_path, format, template):
    assert with_kernel(tmp_path, format, template.replace("NAME", "uppercase")) == []
    (found,) = with_kernel(tmp_path, format, template.replace("NAME", "upercase"))
    assert "upercase" in found.problem
    assert found.line == 1


def test_a_kernel_tells_a_plugin_from_a_variable(tmp_path):
    (found,) = with_kernel(tmp_path, "handlebars", "{{order.id}}")
    assert found.problem.startswith("The variable 'order' is not declared.")


def test_offered_functions_are_checked(tmp_path):
    behavior = {"functions": ["text", "text.uppercase", "text.upercase"]}
    settings = {"default": {"function_choice_behavior": behavior}}
    (found,) = with_kernel(tmp_path, "jinja2", "Hi", execution_settings=settings)
    assert '"text.upercase"' in (tmp_path / "config.json").read_text().split("\n")[found.line - 1]
