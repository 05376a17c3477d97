import pytest

from kernlet import ArgumentError, ConfigurationError, Kernel, PromptTemplate, TemplateError


def f(x, y="-"):
    return f"<{x!r}|{y}>"


async def render(source, **variables):
    kernel = Kernel()
    kernel.add_plugin([f], "p")
    return str(await PromptTemplate(source).render(kernel, variables))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{$a}} {{ $A }} {{\n$a\t}}", "v v v"),
        ("{{{$a}}}", "{v}"),
        ("{{ x {{$a}}", "{{ x v"),
        ("{{}} {{ }} }} {{$a", "{{}} {{ }} }} {{$a"),
        ("{{ '{{' }}x{{ \"}}\" }}", "{{x}}"),
        (r"""{{'it\'s \"x\" \\ \n'}}""", r"""it's "x" \ \n"""),
        ("it's {{$a}}, isn't it", "it's v, isn't it"),
        ("{{$größe}}", "XL"),
        ("{{p.f $a}} {{P.F 'lit'}} {{f $a y='2'}}", "<'v'|-> <'lit'|-> <'v'|2>"),
        ("{{p.f x='New Town'}}", "<'New Town'|->"),
        ("{{p.f x=''}}", "<''|->"),
        ("{{p.f x = 'c' y= $a}}", "<'c'|v>"),
        ("{{p.f x='a=b }} c'}}", "<'a=b }} c'|->"),
        ("{{p.f x=$items}}", "<[1, 2]|->"),
        ("{{p.f}}", "<'in'|->"),
        ("{{$items}}", "[1,2]"),
    ],
)
async def test_the_language(source, text):
    assert await render(source, a="v", größe="XL", items=[1, 2], input="in") == text


async def test_a_function_sees_the_other_variables():
    assert await render("{{p.f 'a'}}", y="seen") == "<'a'|seen>"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ('one\nEmit {{"a": 1}}', r"line 2, column 6: .*To write braces, use \{\{ '\{\{' \}\}"),
        ("{{$a $b}}", "line 1, column 1"),
        ("{{$}}", "not a \\$variable"),
        ("{{p.f x}}", "not a \\$variable"),
        ("{{p.f 'unclosed}}", "not a \\$variable"),
        ("{{p.f $a $b}}", "unnamed value"),
        ("{{p.f x=$a x=$a}}", "'x' twice"),
        ("ab {{p.g}}", r"column 4: There is no function 'p.g'. Did you mean 'p.f'"),
    ],
)
async def test_a_mistake_has_a_place(source, problem):
    with pytest.raises(TemplateError, match=problem):
        await render(source, a=1, b=2)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("{{$nope}}", "Missing value for parameter 'nope'"),
        ("{{p.f $a z='1'}}", "Unknown argument 'z'"),
        ("{{p.f $a x='1'}}", "given twice"),
    ],
)
async def test_missing_and_unknown_values_are_errors(source, problem):
    with pytest.raises(ArgumentError, match=problem):
        await render(source, a=1)


@pytest.mark.parametrize("value", ["Q&A's", "&lt;", "{{$x}}", "\x1b[0m", " \n\0 "])
async def test_a_value_arrives_unchanged(provider, value):
    seen = []

    def keep(x: str):
        seen.append(x)
        return x

    source = '<message role="user">\n  {{$v}}|{{p.keep $v}}\n</message>'
    await provider.kernel(keep).invoke_prompt(source, v=value, x="other")
    assert provider.said == [("user", f"{value}|{value}")]
    assert seen == [value]


def test_partials_are_refused():
    with pytest.raises(ConfigurationError, match="partials= needs format="):
        PromptTemplate("a", partials={"b": "c"})
