import pytest

from kernlet import ChatHistory, FunctionCall, Kernel, Message, PromptTemplate, TemplateError
from kernlet.contents import FunctionOutput
from kernlet.templates import Rendition
from kernlet.templates import handlebars as hb

DATA = {
    "a": "A",
    "zero": 0,
    "xs": ["x", "y"],
    "grid": [[1, 2], [3]],
    "o": {"k": "v", "a b": 1, "_id": 7},
    "lines": "1\n2",
}
PARTIALS = {"p": "{{k}}{{extra}}", "frame": "[{{> @partial-block}}]", "two": "{{lines}}\nend\n"}


def double(n: int) -> int:
    return 2 * n


async def seats() -> list[dict]:
    return [{"row": 1}, {"row": 2}]


def kernel():
    made = Kernel()
    made.add_plugin([double, seats], "Hall")
    return made


async def render(source, **variables):
    template = PromptTemplate(source, format="handlebars", partials=PARTIALS)
    return await template.render(kernel(), DATA | variables)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{a}}{{{a}}}{{&a}}{{this.a}}{{./a}}{{@root.a}}{{no}}{{no.x}}", "AAAAAA"),
        ("{{xs.[0]}}{{xs.1}}{{xs[1]}}{{xs.length}}{{o.[a b]}}{{o/k}}{{o._id}}", "xyy21v7"),
        ("{{O.K}}", "v"),
        (r"\{{a}} \\{{a}} {{! c }}{{!-- }} --}}{{concat '}}' 'it\'s'}}", r"{{a}} \A }}it's"),
        ("{{{{raw}}}} {{a}} {{{{/raw}}}}", " {{a}} "),
        (" \n {{~a~}} \n b", "Ab"),
        ("a\r\n  {{#if a}}  \r\nb\r\n  {{else}}\r\nc\r\n{{/if}}\r\nd", "a\r\nb\r\nd"),
        ("{{#if zero}}1{{else if no}}2{{else unless no}}3{{else}}4{{/if}}", "3"),
        ("{{#if zero includeZero=true}}1{{/if}}{{^no}}2{{/no}}", "12"),
        ("{{#each xs}}{{@index}}{{this}}{{@first}}{{@last}}{{/each}}", "0xtruefalse1yfalsetrue"),
        ("{{#each o}}{{@key}}={{.}};{{/each}}", "k=v;a b=1;_id=7;"),
        ("{{#each no}}1{{else}}none{{/each}}", "none"),
        ("{{#each grid}}{{#each .}}{{@../index}}{{../../a}}{{/each}}{{/each}}", "0A0A1A"),
        ("{{#each xs as |x i|}}{{#with ../o as |p|}}{{i}}{{x}}{{p.k}}{{/with}}{{/each}}", "0xv1yv"),
        ("{{#with o}}{{a}}{{#if k}}{{../a}}{{/if}}{{/with}}", "A"),
        ("{{#xs}}{{.}}{{/xs}}{{#o}}{{k}}{{/o}}{{#equals a 'B'}}={{else}}≠{{/equals}}", "xyv≠"),
        ("{{lookup xs 1}}{{lookup o 'k'}}{{lookup o 'K'}}{{log a}}", "yvv"),
        ("{{> p o extra=a}}{{> (concat 'p') o}}{{#> no}}fallback{{/no}}", "vAvfallback"),
        ("{{#each xs as |x|}}{{#> frame}}{{x}}{{/frame}}{{/each}}", "[x][y]"),
        ('{{> own}}{{#*inline "own"}}{{a}}{{/inline}}', "A"),
        ("  {{> two}}\nafter", "  1\n2\n  end\nafter"),
        ("{{set 'n' 1}}{{#each xs}}{{set 'n' (add n 1)}}{{/each}}{{n}}{{get 'n'}}", "33"),
        ("{{set name='n' value=o}}{{get name='n.k'}}{{get 'n' 'k'}}{{get o 'k'}}", "vvv"),
        ("{{array 1 'b' no}}{{range 3}}{{range '1' 6 2}}", '[1,"b",null][0,1,2][1,3,5]'),
        ("{{concat a 1 true no xs}} {{json a}}{{json '雨'}}", 'A1true["x","y"] "A""雨"'),
        ("{{add 1 '2'}} {{subtract 5 1.5 '1'}} {{or no zero}} {{or no a}}", "3 2.5 false true"),
        ("{{lessThan 2 '10'}}{{greater_than 2 2}}{{greaterThanOrEqual 2 2}}", "truefalsetrue"),
        ("{{double_open}}{{doubleClose}}", "{{}}"),
        ("{{camel_case 'my_name'}} {{snakeCase 'myHTTPName-x'}}", "MyName my_http_name_x"),
        ("{{message}}{{range}}{{messages}}{{seats}}", ""),
        ("{{Hall-double (Hall.double n='2')}} {{Hall-seats}}", '8 [{"row":1},{"row":2}]'),
        ("{{#each (Hall-seats)}}{{Row}}{{/each}}{{#Hall.seats}}{{row}}{{/Hall.seats}}", "1212"),
        ("{{set 'n' 4}}{{Hall-double}}", "8"),
    ],
)
async def test_the_language(source, text):
    assert str(await render(source)) == text


async def test_a_helpers_name_alone_is_a_variable_first():
    assert str(await render("{{message}} {{messages}}", message="a", messages="b")) == "a b"


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("a\n {{#if a}}", r"line 2, column 2: This block has no \{\{/if\}\}"),
        ("{{#if a}}{{/each}}", r"column 10: Expected \{\{/if\}\}, but found \{\{/each\}\}"),
        ("{{#if a}}{{else}}{{else}}{{/if}}", "column 18: Expected"),
        ("{{else}}", "not inside a block"),
        ("{{a", "column 4: Expected '}}', but found the end"),
        ("{{add (a}}", r"column 9: Expected '\)'"),
        ("{{a/../b}}", "column 5: '..' can only start a path"),
        ("{{!-- a }}", "comment is never closed"),
        ("{{f a=1 a=2}}", "column 9: 'a' is given twice"),
        ("{{#if}}{{/if}}", "'if' takes 1 value, but was given 0"),
        ("{{#if no}}{{equals 1}}{{/if}}", "column 13: 'equals' takes 2 values"),
        ("{{each xs}}", "needs a block"),
        ("{{json a b=1}}", "no value named 'b'"),
        ("{{concat (equal 1 2)}}", "column 11: There is no helper .* Did you mean 'equals'"),
        ("{{#Hall-dubble 1}}{{/Hall-dubble}}", "column 4: .*Did you mean 'Hall.double'"),
        ("{{concat (add 1 a)}}", 'column 11: "A" is not a number'),
        ("{{#message role='sytem'}}{{/message}}", "column 1: .*Did you mean 'system'"),
        ("{{range 2000000}}", "more than 1,000,000 items"),
        pytest.param("{{#if a}}" * 101, "nested more than 100 deep", id="blocks"),
        pytest.param("{{a " + "(a " * 101, "nested more than 100 deep", id="calls"),
        ("{{#each (range 40)}}{{set 's' (concat s s 'a')}}{{/each}}", "50,000,000 characters"),
        ("{{#each (range 40)}}{{set 's' (array s s)}}{{/each}}", "50,000,000 characters"),
    ],
)
async def test_a_mistake_has_a_place(source, problem):
    with pytest.raises(TemplateError, match=problem):
        await render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{messages}}",
        "{{messages chat_history}}",
        "{{#each chat_history}}{{message_to_prompt}}{{/each}}",
        "{{#each chat_history}}{{#message role=role}}\n{{content}}\n{{/message}}{{/each}}",
    ],
)
async def test_the_message_helpers_keep_function_calls(source):
    history = ChatHistory("Be brief.")
    history.add(Message("assistant", (FunctionCall("p.f", id="1"),)))
    history.add(Message("tool", (FunctionOutput("1", "p.f", "done"),)))
    assert (await render(source, chat_history=history)).messages == list(history)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("{{a.b}}{{#if c}}{{d}}{{else}}{{f e x=(g h)}}{{/if}}{{a}}", "a c d e h"),
        (
            "{{#each a as |x|}}{{x}}{{y}}{{../b}}{{@root.c}}{{@index}}{{else}}{{d}}{{/each}}",
            "a b c d",
        ),
        ("{{set 'n' (add n 1)}}{{set 'm' 1}}{{m}}{{get 'g'}}{{get 'm'}}", "n g"),
        ("{{Hall-seats}}{{double_open}}{{message}}", "message"),
        ("{{> p extra=1}}{{> two o}}", "k o"),
    ],
)
def test_variables(source, names):
    template = PromptTemplate(source, format="handlebars", partials=PARTIALS)
    assert [variable.name for variable in template.variables] == names.split()


def test_the_tree_has_offsets():
    source = "a {{#each (P-f 1 k=../x.y) as |v|}}{{v}}{{/each}}"
    path = hb.Path(19, "../x.y", ("x", "y"), up=1, plain=False)
    call = hb.Call(11, "P-f", (hb.Literal(15, 1),), {"k": path})
    body = (hb.Output(35, hb.Path(37, "v", ("v",))),)
    tree = hb.parse(source)
    assert tree == (
        hb.Text(0, "a "),
        hb.Block(2, hb.Call(5, "each", (call,), {}), ("v",), body, ()),
    )
    assert [node.offset for node in hb.walk(tree)] == [0, 2, 5, 11, 15, 19, 35, 37]
    (variable,) = PromptTemplate("ab {{ c }}", format="handlebars").variables
    assert (variable.offset, variable.required) == (6, False)


@pytest.mark.parametrize("name", [name for name, helper in hb.HELPERS.items() if helper.inline])
async def test_every_listed_helper_runs_with_its_fewest_values(name):
    value = "m" if name == "message" else "'1'"
    await render(f"{{{{({name}{f' {value}' * hb.HELPERS[name].least})}}}}", m=Message.of("user"))


async def test_an_evaluation_shows_its_calls_and_keeps_results_after_a_failure():
    steps = []

    async def hook(call, positional, named, next):
        steps.append((call.offset, positional))
        return await next()

    template = hb.Template("{{set 'n' (Hall-double 2)}}{{n}}{{Hall-double 'x'}}")
    arguments = {}
    evaluation = template.strict_evaluation(Rendition(kernel(), arguments), hook, ())
    with pytest.raises(Exception, match="Wrong value for parameter 'n'"):
        await evaluation.run()
    assert steps == [(11, [2]), (34, ["x"])]
    assert (evaluation.variables, "".join(evaluation.segments), arguments) == ({"n": 4}, "4", {})


async def test_a_text_variable_does_not_hide_a_plugin_of_its_name():
    assert str(await render("{{#Hall.seats}}{{row}}{{/Hall.seats}}", hall="Main")) == "12"
    assert str(await render("{{Hall.seats}}", hall={"name": "Main"})) == ""
