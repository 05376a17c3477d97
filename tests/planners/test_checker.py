import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernlet import run_sync
from kernlet.planners import HandlebarsPlan, PlanError
from tests.planners.shop import shop_kernel

ORDER = '{{set "o" (Shop-order 7)}}'
ARGUMENTS = {"n": 3, "names": ["a", "b"]}

FAULTY = [
    # Unknown functions.
    ("{{Shop-tims 1}}", "no function 'Shop-tims'. Did you mean 'Shop-times'"),
    ("{{Shop-closed}}", "no function"),
    ("{{Shop.closed}}", "no function"),
    ("{{Shop-times (multiply 1 2)}}", "no function 'multiply'"),
    ("{{#if false}}{{Mail-send 1}}{{/if}}", "no function"),
    ("{{#if true}}a{{else if false}}b{{else}}{{Mail-send 1}}{{/if}}", "no function"),
    ("{{Shop-upper Shop-status}}", r"write \(Shop-status\)"),
    # Missing and unknown arguments.
    ("{{Shop-times}}", "Missing value for parameter 'a'"),
    ("{{Shop-times b=1}}", "Missing value for parameter 'a'"),
    ('{{set "a" 1}}{{Shop-times}}', "Missing value for parameter 'a'"),
    ("{{Shop-times 1 c=2}}", "Unknown argument 'c'"),
    ("{{Shop-times 1 2 3}}", "takes 2 values, but is given 3"),
    ("{{Shop-times 1 A=2}}", "given twice"),
    # Literals of the wrong type.
    ('{{Shop-times "many"}}', "Wrong value for parameter 'a'"),
    ("{{Shop-times 2.5}}", "Wrong value"),
    ("{{Shop-times true}}", "Wrong value"),
    ("{{Shop-upper null}}", "Wrong value"),
    (ORDER + '{{Shop-shipping o.address "today"}}', "'slow' or 'fast'"),
    ('{{Shop-total (array 1 "x")}}', r"\[1\]"),
    ('{{set "x" "many"}}{{Shop-times x}}', "Wrong value"),
    ('{{add 1 "x"}}', "takes numbers"),
    # Variables that are used before they are set.
    ("{{Shop-times x}}", "'x' is used before it is set"),
    ('{{x}}{{set "x" 1}}', "'x' is used before it is set"),
    ('{{get "nmes"}}', "Did you mean 'names'"),
    ('{{#if n}}{{set "x" 1}}{{else}}{{x}}{{/if}}', "used before"),
    ('{{#each (range 2)}}{{set "sum" (add (get "sum") 1)}}{{/each}}', "used before"),
    ("{{#each names as |name|}}{{/each}}{{name}}", "used before"),
    ("{{#each (range 2)}}{{m}}{{/each}}", "no field 'm' in integer, and no variable"),
    (ORDER + '{{set "count" 0}}{{#each o.lines}}{{count}}{{/each}}', r"@root\.count or this\."),
    ("{{@index}}", "means nothing here"),
    ("{{../n}}", "goes up more"),
    # Fields that an output does not have.
    (ORDER + "{{o.total}}", "no field 'total' in object with id, address"),
    (ORDER + "{{o.address.street}}", "no field 'street'"),
    (ORDER + "{{o.parent.parent.nope}}", "no field 'nope'"),
    (ORDER + "{{o.lines.item}}", "no field 'item' in array"),
    (ORDER + "{{#each o.lines}}{{name}}{{/each}}", "no field 'name'"),
    (ORDER + "{{#each o.lines as |l|}}{{l.name}}{{/each}}", "no field 'name'"),
    (ORDER + "{{#with o.address}}{{this.town}}{{/with}}", "no field 'town'"),
    ('{{get (Shop-order 1) "total"}}', "no field 'total'"),
    ('{{set "s" (Shop-upper "a")}}{{s.value}}', "no field 'value' in string"),
    # Outputs that cannot be converted.
    ("{{Shop-times (Shop-order 1)}}", "takes integer, but is given object"),
    ("{{Shop-times (Shop-is_open)}}", "given boolean"),
    ("{{Shop-total (Shop-times 1)}}", "takes array of integer, but is given integer"),
    (ORDER + "{{Shop-total o.lines}}", "given array of object"),
    (ORDER + "{{Shop-cost o.address}}", "takes object with item"),
    (ORDER + "{{Shop-times o.placed}}", "given date"),
    (ORDER + "{{Shop-shipping o.address (Shop-status)}}", "'speed'"),
    (ORDER + "{{greater_than o 1}}", "takes numbers"),
    ('{{#each (Shop-upper "a")}}{{/each}}', "A loop needs a list"),
    ('{{equals (Shop-status) "snet"}}', "never 'snet'. It is one of 'new', 'sent'"),
    ('{{less_than n "soon"}}', "takes numbers or dates"),
    ('{{give_up why="x"}}', "one reason"),
    # What a plan cannot hold.
    ('{{#*inline "again"}}{{> again}}{{/inline}}', "partials"),
    ("{{set 1 2}}", "takes a name"),
]

VALID = [
    ("{{Shop-times 4}}", "8"),
    ("{{#each (range 2) as |i|}}{{Shop-times i b=n}}{{/each}}", "03"),
    ("{{#each names}}{{N}}{{/each}}", "33"),
    (
        ORDER + '{{set "count" 0}}{{#each o.lines as |l|}}{{set "count" (add count l.count)}}'
        "{{/each}}{{count}}",
        "3",
    ),
    (ORDER + "{{#if (and o.parent (less_than o.parent.id 1))}}a{{else}}b{{/if}}", "b"),
    (ORDER + "{{#if (or (not o.parent.id) (Shop-fail))}}a{{/if}}{{o.address.zip}}", "a"),
    (ORDER + '{{greater_than o.placed "2027-01-01"}} {{equals (Shop-status) "new"}}', "true true"),
    (ORDER + '{{get o "ID"}} {{lookup o "Id"}}', "7 7"),
    ('{{set "x" "a"}}{{equals x "b"}}', "false"),
    ("{{Shop.times 4 3}}", "12"),
    ('{{shop-Times B="3" a=n}}', "9"),
    ("{{Shop-is_open}} {{Shop.IsOpen}}", "true true"),
    ("{{Shop-times (Shop-times (Shop-times 1))}}", "8"),
    ('{{Shop-times (Shop-upper "21")}}', "42"),
    ('{{set "b" 100}}{{Shop-times 1}}', "2"),
    ('{{set name="x" value=(Shop-times n)}}{{get "x"}} {{x}}', "6 6"),
    ('{{set "n" (add n 1)}}{{n}}', "4"),
    ("{{Shop-total (array 1 n (Shop-times 5))}}", "14"),
    ('{{Shop-total "[1, 2]"}}', "3"),
    ("{{Shop-total (range 1 4)}}", "6"),
    ("{{Shop-total (array)}}", "0"),
    ("""{{Shop-shipping '{"City": "Lima"}' speed="fast"}}""", "8"),
    (ORDER + "{{Shop-shipping o.address}}", "4"),
    (ORDER + "{{o.Address.City}} {{o.lines.length}} {{o.lines.[1].item}}", "Oslo 2 cup"),
    (ORDER + "{{o.placed.year}} {{o.notes.b}}", "2027 2"),
    (ORDER + "{{Shop-upper o.address}}", '{"CITY":"OSLO","ZIP":NULL}'),
    (ORDER + '{{get "o.address.city"}} {{lookup o "id"}}', "Oslo 7"),
    (ORDER + "{{#if o.parent}}{{o.parent.id}}{{else}}none{{/if}}", "none"),
    (ORDER + "{{#with o.address as |a|}}{{city}} {{a.city}} {{../n}}{{/with}}", "Oslo Oslo 3"),
    (
        ORDER + "{{#each o.lines}}{{@index}}:{{item}}={{Shop-cost this}} {{/each}}",
        "0:tea=3.0 1:cup=4.0",
    ),
    (ORDER + "{{#each o.notes as |v k|}}{{k}}{{Shop-times v}}{{/each}}", "a2b4"),
    (ORDER + "{{#each o.lines}}{{o.id}}{{/each}}", "77"),
    (ORDER + "{{#o.lines}}{{item}}{{/o.lines}}", "teacup"),
    (
        ORDER + '{{set "sum" 0}}{{#each o.lines as |l|}}{{set "sum" (add sum (Shop-cost l))}}'
        "{{/each}}{{sum}}",
        "7.0",
    ),
    ("{{#each names}}{{Shop-upper this}}{{Shop-times @root.n}}{{/each}}", "A6B6"),
    (
        "{{#each (range 2) as |i|}}{{#each (range 2)}}{{i}}{{this}} {{/each}}{{/each}}",
        "00 01 10 11",
    ),
    ('{{#each (range 3)}}{{#unless @first}}{{last}}{{/unless}}{{set "last" this}}{{/each}}', "01"),
    (
        '{{set "x" "none"}}{{#each (range 1 3)}}{{#unless @first}}{{Shop-times x}}{{/unless}}'
        '{{set "x" this}}{{/each}}',
        "2",
    ),
    ('{{#if (greater_than n 5)}}a{{else if (equals n 3)}}{{Shop-upper "b"}}{{/if}}', "B"),
    ('{{#if n}}{{set "x" 2}}{{else}}{{set "x" "none"}}{{/if}}{{Shop-times x}}', "4"),
    ('{{#if n}}{{set "x" (Shop-order 1)}}{{/if}}{{#if n}}{{x.id}}{{/if}}', "1"),
    ("{{#Shop-is_open}}{{n}}{{/Shop-is_open}}", "3"),
    ('{{set "x" (Shop-anything (Shop-order 5))}}{{x.address.city}}', "Oslo"),
    ('{{set (concat "v" n) 5}}{{v3}}', "5"),
    ('{{#if (Shop-is_open)}}open{{else}}{{give_up "The goal cannot be met"}}{{/if}}', "open"),
    ("{{#unless n}}Additional helpers or information may be required{{/unless}}fine", "fine"),
]


@pytest.mark.parametrize(("template", "problem"), FAULTY)
async def test_a_faulty_plan_is_rejected_before_anything_runs(template, problem):
    kernel, ran = shop_kernel()
    with pytest.raises(PlanError) as caught:
        await HandlebarsPlan("{{Shop-times 1}}\n" + template).invoke(kernel, ARGUMENTS)
    (found,) = caught.value.problems
    assert re.search(problem, found.problem)
    assert (found.line, ran) == (2, [])


@pytest.mark.parametrize(("template", "text"), VALID)
async def test_a_valid_plan_gives_its_result(template, text):
    kernel, _ = shop_kernel()
    assert (await HandlebarsPlan(template).invoke(kernel, ARGUMENTS)).text == text


@pytest.mark.parametrize(
    "loop",
    [
        "{{#each (range 2)}}{{/each}}",
        "{{#if false}}{{#each names}}{{/each}}{{/if}}",
        "{{#names}}{{/names}}",
    ],
)
def test_loops_can_be_forbidden(loop):
    kernel, _ = shop_kernel()
    HandlebarsPlan(loop).check(kernel)
    with pytest.raises(PlanError, match="Loops are not allowed"):
        HandlebarsPlan(loop, allow_loops=False).check(kernel)


def test_every_problem_has_its_line_and_column():
    kernel, _ = shop_kernel()
    with pytest.raises(PlanError) as caught:
        HandlebarsPlan('a {{Shop-times "x"}}\n  {{Shop-upper text=y}}').check(kernel, {})
    assert [(p.line, p.column) for p in caught.value.problems] == [(1, 16), (2, 21)]
    with pytest.raises(PlanError, match="line 2, column 1"):
        HandlebarsPlan("a\n{{#if a}}")


def test_without_arguments_what_is_never_set_is_an_argument():
    kernel, _ = shop_kernel()
    assert HandlebarsPlan('{{Shop-times a}}{{set "b" 1}}{{b}}{{@root.c.d}}').check(kernel) == [
        "a",
        "c",
    ]
    with pytest.raises(PlanError, match="used before"):
        HandlebarsPlan('{{a}}{{set "a" 1}}').check(kernel)


def test_a_function_that_is_left_out_cannot_be_called():
    kernel, _ = shop_kernel()
    for scope in ({"exclude": ["Shop.times"]}, {"functions": ["Shop.upper"]}):
        with pytest.raises(PlanError, match="no function"):
            HandlebarsPlan("{{times 1}}", **scope).check(kernel)


@st.composite
def expressions(draw, kind, names, depth=2):
    """An expression whose value is of one kind, given the variables in `names`."""

    def of(kind):
        return draw(expressions(kind, names, depth - 1))

    own = [name for name, its in names.items() if its == kind]
    orders = [name for name, its in names.items() if its == "order"]
    plain = {
        "int": [
            "1",
            '"2"',
            "@root.n",
            *(f"{o}.{f}" for o in orders for f in ("id", "lines.length")),
        ],
        "text": ['"a"', "(Shop-status)", *(f"{o}.address.city" for o in orders)],
        "bool": ["true", "false", "(Shop-is_open)"],
        "ints": ["(range 2)", "(array)"],
        "order": ["(Shop-order 1)"],
    }[kind]
    built = {
        "int": [
            lambda: f"(Shop-times {of('int')} b={of('int')})",
            lambda: f"(Shop-total {of('ints')})",
            lambda: f"(subtract {of('int')} {of('int')})",
            lambda: f'(Shop-shipping (lookup {of("order")} "address"))',
        ],
        "text": [lambda: f"(Shop-upper {of(draw(KINDS))})", lambda: f"(concat {of('int')})"],
        "bool": [lambda: f"(less_than {of('int')} {of('int')})"],
        "ints": [lambda: f"(array {of('int')} {of('int')})"],
        "order": [lambda: f"(Shop-order id={of('int')})"],
    }[kind] + [lambda: f"(Shop-anything {of(kind)})"]
    if depth and draw(st.booleans()):
        return draw(st.sampled_from(built))()
    return draw(st.sampled_from(own + [f'(get "{n}")' for n in own if n[0] == "v"] + plain))


KINDS = st.sampled_from(["int", "text", "bool", "ints", "order"])


@st.composite
def plans(draw, names=None, depth=2):
    """A plan that is valid by construction. A variable's name says what kind it always holds."""
    names, statements = dict(names or {}), []
    for _ in range(draw(st.integers(1, 4))):
        form, kind = (
            draw(st.sampled_from(["set", "show", "if", "each"][: 4 if depth else 2])),
            draw(KINDS),
        )
        value = draw(expressions({"if": "bool", "each": "ints"}.get(form, kind), names))
        if form == "set":
            name = f"v{kind}{draw(st.integers(0, 1))}"
            statements.append(f'{{{{set "{name}" {value}}}}}')
            names[name] = kind
        elif form == "show":
            statements.append(f"{{{{json {value}}}}}")
        elif form == "if":
            one, other = draw(plans(names, depth - 1)), draw(plans(names, depth - 1))
            statements.append(f"{{{{#if {value}}}}}{one}{{{{else}}}}{other}{{{{/if}}}}")
        else:
            body = draw(plans(names | {f"i{depth}": "int"}, depth - 1))
            statements.append(f"{{{{#each {value} as |i{depth}|}}}}{body}{{{{/each}}}}")
    return "\n".join(statements)


@given(plans())
def test_a_generated_valid_plan_is_never_rejected_and_runs(template):
    kernel, ran = shop_kernel()
    result = run_sync(HandlebarsPlan(template).invoke(kernel, ARGUMENTS))
    assert [step.call.name for step in result.call_results] == [f"Shop.{name}" for name in ran]
