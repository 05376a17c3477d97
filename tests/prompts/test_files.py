import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernlet import (
    DocumentError,
    Kernel,
    KernelError,
    KernelFunction,
    KernelWarning,
    PromptTemplateConfig,
)
from tests.support.files import write

SETTINGS = {"max_tokens": 9, "stop_sequences": ["END"]}
WHO = {"name": "who", "description": "Whom"}
GENERATIONS = [
    {
        "schema": 1,
        "type": "completion",
        "completion": SETTINGS,
        "input": {"parameters": [WHO | {"defaultValue": "Ann"}]},
    },
    {"models": [SETTINGS], "input": {"parameters": [WHO | {"defaultValue": "Ann"}]}},
    {"execution_settings": [SETTINGS], "input_parameters": [WHO | {"default_value": "Ann"}]},
    {"execution_settings": [SETTINGS], "input_variables": [WHO | {"default": "Ann"}]},
    {"execution_settings": {"default": SETTINGS}, "input_variables": [WHO | {"default": "Ann"}]},
    {
        "ExecutionSettings": {"maxTokens": "9", "stop": "END"},
        "inputVariables": [WHO | {"Default": "Ann"}],
    },
]
YAML = """\
template: |
  Hi {{$who}}
  Bye
input_variables:
  - name: who
    default: Ann
execution_settings:
  default:
    max_tokens: 9
"""


@pytest.mark.parametrize("config", GENERATIONS)
async def test_every_generation_gives_the_same_request(provider, tmp_path, config):
    write(tmp_path, {"Greet/skprompt.txt": "Hi {{$who}}", "Greet/config.json": config})
    function = KernelFunction.from_path(tmp_path / "Greet")
    await provider.kernel().invoke(function)
    assert provider.said == [("user", "Hi Ann")]
    assert (provider.last["max_tokens"], provider.last["stop"]) == (9, ["END"])
    assert (function.name, function.metadata.parameters[0].description) == ("Greet", "Whom")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
async def test_files_as_people_save_them(provider, tmp_path, bom, newline):
    config = '{\n// note\n"completion": {"max_tokens": 9,}, /* x */\n}'
    files = {
        "A/SKPrompt.TXT": "Hi {{$who}}\nBye\n",
        "A/Config.JSON": config,
        "B.YML": YAML,
        "._B.yaml": "\0",
    }
    write(tmp_path, {name: bom + text.replace("\n", newline) for name, text in files.items()})
    kernel = provider.kernel()
    for function in kernel.add_plugin(tmp_path):
        await kernel.invoke(function, who="Zoë")
    request = {
        "model": "m",
        "messages": [{"role": "user", "content": "Hi Zoë\nBye\n"}],
        "max_tokens": 9,
    }
    assert provider.requests == [request] * 2


@pytest.mark.parametrize(
    "default", ["3", "no", "12:30", "2027-01-02", "007", "1.10", "0.5", "false", "1e3"]
)
async def test_a_yaml_default_is_rendered_as_it_was_typed(provider, default):
    config = PromptTemplateConfig.from_yaml(YAML.replace("Ann", default))
    await provider.kernel().invoke(KernelFunction.from_prompt(config))
    assert provider.said == [("user", f"Hi {default}\nBye\n")]


def test_yaml_anchors_and_merges():
    text = (
        "template: x\nexecution_settings:\n  a: &a {seed: 1, top_p: 1e-3}\n  b: {seed: 2, <<: *a}"
    )
    settings = PromptTemplateConfig.from_yaml(text).execution_settings["b"]
    assert (settings.seed, settings.top_p) == (2, 0.001)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("F/skprompt.txt", "a\ncafé".encode("cp1252"), "skprompt.txt:2:1: The file is not UTF-8"),
        ("F/skprompt.txt", "a".encode("utf-16-le"), "skprompt.txt: The file is not UTF-8"),
        ("F/skprompt.txt", "a\n {{$b c}}", "skprompt.txt:2:2: "),
        ("F/config.json", '{\n  "a": 1\n  "b": 2}', "config.json:3:3: This is not valid JSON"),
        ("F/skprompt.txt", "\n", "skprompt.txt: The file is empty"),
        ("F/config.json", {"completion": {"response_format": {"type": "x"}}}, "not a JSON Schema"),
        ("F/config.json", "[]", "must hold keys and values, not a list"),
        ("F/config.json", {"completion": {"max_tokens": "many"}}, "config.json:3:5: .*'many'"),
        ("F/config.json", {"completion": {"stop": "a", "stop_sequences": "b"}}, "mean one thing"),
        ("F/config.json", {"input_variables": [{"name": "a"}] * 2}, "declared twice"),
        ("F/config.json", {"template_format": "semantic_kernel"}, "Did you mean 'semantic-kernel'"),
        ("G/config.json", "{}", "G: The folder has no skprompt.txt"),
        ("G/skprompt.txt.txt", "a", "G: The folder has no skprompt.txt"),
        ("g.yaml", "", "g.yaml:1:1: A YAML prompt needs a 'template'"),
        ("g.yaml", "name: a\n\ttemplate: b", "g.yaml:2:1: This is not valid YAML.*a tab"),
        ("g.yaml", "template: {{$a}}", "Put a value that starts with {{ in quotes"),
        ("g.yaml", "template: a\ntemplate: b", "g.yaml:2:1: The key 'template' is given twice"),
        ("g.yaml", "template: a\n---\ntemplate: b", "several YAML documents"),
        ("g.yaml", "name: g\ntemplate: |\n  a {{$b}}\n\n  a {{$b c}}", "g.yaml:5:5: "),
        (
            "g.yaml",
            "template: a\ninput_variables: [{name: n, json_schema: {type: int}}]",
            "not a JSON Schema",
        ),
        (
            "g.yaml",
            "template: a\ninput_variables: [{name: n, default: x, json_schema: {type: integer}}]",
            "g.yaml:2:29: The default of 'n'",
        ),
        pytest.param("g.yaml", "[" * 200 + "]" * 200, "nested more than 100 deep", id="deep"),
        pytest.param("g.yaml", BOMB, "Aliases stand for more", id="bomb"),
    ],
)
def test_one_broken_file_fails_its_folder_with_the_place_and_cause(
    tmp_path, name, content, problem
):
    write(tmp_path, {"F/skprompt.txt": "fine", name: content})
    with pytest.raises(DocumentError, match=problem):
        Kernel().add_plugin(tmp_path)


def test_an_unknown_key_is_reported_with_the_nearest(tmp_path):
    write(tmp_path, {"a.yaml": YAML.replace("max_tokens", "max_tokns") + "descripton: x"})
    with pytest.warns(KernelWarning) as caught:
        KernelFunction.from_path(tmp_path / "a.yaml")
    assert [str(warning.message).removeprefix(str(tmp_path))[1:] for warning in caught] == [
        "a.yaml:9:5: Unknown key 'max_tokns' is ignored. Did you mean 'max_tokens'?",
        "a.yaml:10:1: Unknown key 'descripton' is ignored. Did you mean 'description'?",
    ]


def test_python_files_load_only_when_asked(tmp_path):
    code = "from kernlet import *\nopen(__file__ + '.ran', 'w').close()\n"
    code += "@kernel_function\ndef native(): ..."
    write(
        tmp_path,
        {"P/a.yaml": YAML, "P/folder_code.py": code, "P/folder_util.py": "def helper(): ..."},
    )
    assert [f.qualified_name for f in Kernel().add_plugin(str(tmp_path / "P"))] == ["P.a"]
    assert not list(tmp_path.rglob("*.ran"))
    assert [f.name for f in Kernel().add_plugin(tmp_path / "P", python=True)] == ["a", "native"]


def test_a_folder_of_plugins_says_so(tmp_path):
    write(tmp_path, {"Fun/Joke/skprompt.txt": "a"})
    with pytest.raises(DocumentError, match="plugin of its own: Fun"):
        Kernel().add_plugin(tmp_path)
    write(tmp_path, {"a.yaml": YAML})
    with pytest.warns(KernelWarning, match="not loaded"):
        Kernel().add_plugin(tmp_path)
    assert Kernel().add_plugin(tmp_path / "Fun/Joke")["Joke"].qualified_name == "Fun.Joke"


KEYS = st.sampled_from(
    [
        "template",
        "name",
        "input",
        "input_variables",
        "parameters",
        "default",
        "json_schema",
        "is_required",
        "completion",
        "models",
        "execution_settings",
        "default_services",
        "output_variable",
        "function_choice_behavior",
        "type",
        "functions",
        "filters",
        "options",
        "maximum_auto_invoke_attempts",
        "response_format",
        "stop",
        "budget",
        "$ref",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0.5, "", "auto", "{{$a}}", "json_schema"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.filterwarnings("ignore::kernlet.KernelWarning")
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_any_config_loads_or_raises_a_kernel_error(data):
    text = repr({"template": "a"} | data).replace("None", "null")
    with contextlib.suppress(KernelError):
        assert KernelFunction.from_prompt(PromptTemplateConfig.from_yaml(text)).metadata.name


async def test_old_and_new_settings_in_one_file_are_both_sent(provider, tmp_path):
    config = {
        "completion": {"max_tokens": 5, "temperature": 0},
        "execution_settings": {"default": {"temperature": 1}},
    }
    write(tmp_path, {"F/skprompt.txt": "hi", "F/config.json": config})
    await provider.kernel().invoke(KernelFunction.from_path(tmp_path / "F"))
    assert (provider.last["max_tokens"], provider.last["temperature"]) == (5, 1)


def test_a_second_set_for_one_service_is_reported():
    with pytest.warns(KernelWarning, match="line 4, column 3: These settings are ignored"):
        PromptTemplateConfig.from_yaml("template: hi\nmodels:\n- seed: 1\n- seed: 2")


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ("{name: b, default: x, json_schema: {type: integer}}", "column 13: The default of 'b'"),
        ("{name: a}", "column 4: 'a' is declared twice"),
        ("{default: 2}", "column 4: A variable has no name"),
    ],
)
def test_a_fault_in_a_later_variable_has_its_own_place(item, problem):
    with pytest.raises(DocumentError, match=f"line 4, {problem}"):
        PromptTemplateConfig.from_yaml(
            f"template: hi\ninput_variables:\n- {{name: a, default: 1}}\n- {item}"
        )


async def test_a_called_prompts_fault_is_not_placed_in_the_callers_file(provider, tmp_path):
    write(tmp_path, {"outer.yaml": "template: '{{p.inner}}'"})
    kernel = provider.kernel()
    kernel.add_plugin([KernelFunction.from_prompt("\n\n{{no.such}}", name="inner")], "p")
    with pytest.raises(DocumentError) as caught:
        await kernel.invoke(KernelFunction.from_path(tmp_path / "outer.yaml"))
    assert (caught.value.path, caught.value.line) == (None, 3)


@pytest.mark.parametrize("path", ["P/F", "P/F/skprompt.txt", "P/F/config.json"])
def test_a_single_prompt_is_a_plugin_named_after_the_folder_above_it(tmp_path, path):
    write(tmp_path, {"P/F/skprompt.txt": "a", "P/F/config.json": "{}"})
    assert Kernel().add_plugin(tmp_path / path)["F"].qualified_name == "P.F"
