"""Rewrites JSON Schemas for use inside a larger schema or a grammar."""

from kernlet.contents.schemas import Json, transform

DEFINITIONS = ("$defs", "definitions")


def hoist(schema: Json, name: str) -> Json:
    """Entries for a larger schema's `$defs`: this schema as `name`, and its own definitions."""

    def repoint(node: Json) -> Json:
        target = node.get("$ref")
        if not isinstance(target, str) or not target.startswith("#"):
            return node
        head, _, rest = target[2:].partition("/")
        tail = f"_{rest}" if head in DEFINITIONS else target[1:]
        return node | {"$ref": f"#/$defs/{name}{tail}"}

    root = transform(schema, repoint)
    own = {f"{name}_{key}": inner for at in DEFINITIONS for key, inner in root.pop(at, {}).items()}
    return {name: root} | own
