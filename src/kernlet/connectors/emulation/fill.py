"""The likelihood method's second step: a function's arguments, written as code under a grammar."""

import json
import re
from typing import Any

from kernlet.connectors.emulation.choose import clip, short_name, words
from kernlet.connectors.emulation.guided import Guide
from kernlet.contents import FunctionCall, Usage, to_text
from kernlet.schema.definitions import hoist
from kernlet.schema.structure import DEFINITIONS, Json, transform
from kernlet.services import Tool

_EXAMPLES = """\
def play_song(title: str, artist: str, loud: bool = None):
    \"""Play a song by an artist.\"""
# Request: Put on Yesterday by the Beatles
play_song(title="Yesterday", artist="The Beatles")

def paint_cost(width: float, height: float, coats: int = None, color: str = None):
    \"""Estimate the cost of painting a wall.\"""
# Request: How much is it to paint a wall 2.5 m high and 14 m wide with 3 coats?
paint_cost(width=14, height=2.5, coats=3)

def send_parcels(destination: str, weights: list, express: bool = None):
    \"""Send parcels to an address.\"""
# Request: Ship parcels of 4, 12 and 7 kg to Lima by express
send_parcels(destination="Lima", weights=[4, 12, 7], express=true)

"""
_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}
_TYPES |= {"array": "list", "object": "dict"}
# Any other keyword might make the engine give up the whole grammar. The binder checks them all.
_ENFORCED = {"type", "enum", "const", "$ref", "anyOf", "allOf", "required", "properties", "items"}
_ENFORCED |= {"additionalProperties", "prefixItems", "minItems", "maxItems", "minLength"}
_ENFORCED |= {"maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_ENFORCED |= {"format", "pattern", *DEFINITIONS}
_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_LONGEST_REQUEST = 2000
_SPARE_TOKENS = 160


async def fill(guide: Guide, tool: Tool, request: str) -> tuple[FunctionCall, Usage]:
    """A call of `tool`. If the model cannot finish one, it has an `error` and never runs."""
    properties: Json = tool.parameters.get("properties") or {}
    required = [name for name in properties if name in tool.parameters.get("required", ())]
    optional = [name for name in properties if name not in required]
    usage = Usage()
    if not properties:
        return FunctionCall(tool.name), usage
    request = clip(request, _LONGEST_REQUEST)
    prompt = f"{_EXAMPLES}{_definition(tool, required, optional)}"
    prompt += f"# Request: {request}\n{short_name(tool)}("
    # The second attempt is for a model that ran on, or a schema that the engine cannot compile.
    for spare, plain in ((optional, False), ([], True)):
        grammar = _grammar(tool, required, spare, request, plain)
        reply = await guide.write(prompt, grammar, _SPARE_TOKENS + len(request) // 2)
        usage += reply.usage
        arguments = _read(reply.message.text, required, spare)
        if arguments is not None:
            # A default is better than a guess.
            kept = {
                name: value
                for name, value in arguments.items()
                if name in required or is_stated(name, value, request)
            }
            return FunctionCall(tool.name, kept), usage
    problem = "The model could not write the arguments."
    return FunctionCall(tool.name, error=problem, raw_arguments=reply.message.text), usage


def _definition(tool: Tool, required: list[str], optional: list[str]) -> str:
    parameters, notes = [], []
    for name in required + optional:
        schema = tool.parameters["properties"][name]
        schema = schema if isinstance(schema, dict) else {}
        kind = _TYPES.get(str(schema.get("type")))
        parameters.append(f"{name}{f': {kind}' if kind else ''}{' = None' * (name in optional)}")
        if description := schema.get("description"):
            notes.append(f"\n    {name}: {clip(description)}")
    summary = clip(tool.description) + "".join(notes)
    return f'def {short_name(tool)}({", ".join(parameters)}):\n    """{summary}"""\n'


def _grammar(
    tool: Tool, required: list[str], optional: list[str], request: str, plain: bool
) -> str:
    """`a=<JSON>, b=<JSON>)`, with the required parameters first."""
    bounded = transform(tool.parameters, lambda node: _bound(node, request, plain))
    definitions: Json = {}
    root = hoist(bounded, definitions)
    names = required + optional
    rules = ["start: first0"]
    for index, name in enumerate(names):
        schema = {"allOf": [root["properties"][name]], "$defs": definitions}
        schema["x-guidance"] = _STYLE | {"lenient": True}
        skip = name in optional
        rules += [
            f"first{index}: pair{index} next{index + 1}" + f" | first{index + 1}" * skip,
            f'next{index}: ", " pair{index} next{index + 1}' + f" | next{index + 1}" * skip,
            f"pair{index}: {json.dumps(f'{name}=', ensure_ascii=False)} value{index}",
            f"value{index}: %json {to_text(schema)}",
        ]
    return "\n".join([*rules, f'first{len(names)}: ")"', f'next{len(names)}: ")"'])


def _bound(node: Json, request: str, plain: bool) -> Json:
    """Narrow a schema to values that end: a tiny model would go on with a list for ever."""
    if "oneOf" in node:
        node = node | {"anyOf": node["oneOf"]}
    node = {key: value for key, value in node.items() if key in _ENFORCED}
    if plain:
        node = {key: value for key, value in node.items() if key not in ("format", "pattern")}
    if node.keys() & {"enum", "const", "$ref", "anyOf", "allOf"}:
        return node
    node.setdefault("type", "object" if "properties" in node else ["string", "number", "boolean"])
    kinds = node["type"]
    if "string" in kinds and not node.keys() & {"format", "pattern"}:
        _limit(node, "Length", 40 if plain else 40 + len(request))
    if "array" in kinds:
        _limit(node, "Items", 2 if plain else max(8, len(request.split())))
    if node.get("properties"):
        node["additionalProperties"] = False
        if plain:  # an optional part may hold the schema itself
            wanted = node.get("required", ())
            node["properties"] = {k: v for k, v in node["properties"].items() if k in wanted}
    elif "object" in kinds:
        _limit(node, "Properties", len(node.get("required", ())) + (1 if plain else 8))
    return node


def _limit(node: Json, what: str, most: int) -> None:
    limits = [max(most, node.get(f"min{what}", 0)), node.get(f"max{what}")]
    node[f"max{what}"] = min(limit for limit in limits if limit is not None)


def _read(text: str, required: list[str], optional: list[str]) -> Json | None:
    """The arguments, or None if the text does not follow the grammar to its end."""
    arguments: Json = {}
    for name in required + optional:
        opening = f"{', ' * bool(arguments)}{name}="
        if text.startswith(opening):
            try:
                arguments[name], end = json.JSONDecoder().raw_decode(text, len(opening))
            except ValueError:
                return None
            text = text[end:]
    return arguments if text == ")" and arguments.keys() >= set(required) else None


def is_stated(name: str, value: Any, request: str) -> bool:
    """Whether a value comes from the request, and is not the model's guess."""
    if isinstance(value, bool):
        return bool(words(name) & words(request))
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        return any(is_stated(name, item, request) for item in items)
    if isinstance(value, str):
        return bool(value) and value.casefold().replace("_", " ") in request.casefold().replace(
            "_", " "
        )
    numbers = map(float, re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", request)))
    return value is not None and any(abs(value) in (number, number / 100) for number in numbers)
