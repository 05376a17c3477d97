"""`kernlet functions`."""

from typing import Any

import click

from kernlet.cli import options, terminal
from kernlet.contents import to_text


@click.command()
@click.argument("plugins", nargs=-1, metavar="[PLUGIN]...")
@options.kernel_option
@click.option("--json", "as_json", is_flag=True, help="Print the whole schemas, a function a line.")
def functions(plugins: tuple[str, ...], target: str | None, as_json: bool) -> None:
    """List plugins' functions and their parameters.

    PLUGIN is anything that --plugin takes.
    """
    if not plugins and target is None:
        raise click.UsageError("Name a plugin, or give --kernel.")
    for name, function in options.kernel_with(plugins, target).plugins.functions.items():
        metadata = function.metadata
        if as_json:
            schemas = {
                "input_schema": metadata.input_schema,
                "output_schema": metadata.output_schema,
            }
            print(to_text({"name": name, "description": metadata.description} | schemas))
            continue
        click.secho(terminal.printable(f"{name} -> {_type(metadata.output_schema)}"), bold=True)
        lines = metadata.description.splitlines()
        for parameter in metadata.parameters:
            schema = parameter.schema
            default = f" = {schema['default']!r}" if "default" in schema else ""
            mark = "" if parameter.required or default else "?"
            said = f"  {parameter.description}".rstrip()
            lines.append(f"  {parameter.name}{mark}: {_type(schema)}{default}{said}")
        terminal.write("".join(f"  {line}\n" for line in lines))


def _type(schema: Any) -> str:
    """A schema in a few words."""
    if not isinstance(schema, dict):
        return "any"
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(_type, members))
    if "properties" in schema:
        return f"{{{', '.join(schema['properties'])}}}"
    kind = schema.get("format") or schema.get("type") or schema.get("$ref", "any").split("/")[-1]
    if kind == "array":
        return f"array of {_type(schema.get('items'))}"
    return kind if isinstance(kind, str) else " | ".join(kind)
