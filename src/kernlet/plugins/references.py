"""Follows `$ref` among documents that are already loaded. It does no I/O."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urljoin

from kernlet.contents.schemas import Json
from kernlet.errors import DocumentError

MAX_HOPS = 100


class References:
    """A document at `address`, with the others that it refers to.

    Args:
        others: By address, each document, or the error that using it raises.
    """

    def __init__(self, root: Json, address: str = "", others: Mapping[str, Any] | None = None):
        self.root, self._address = root, address
        self._documents = {**(others or {}), address: root}

    def target(self, reference: str) -> Any:
        address, _, pointer = reference.partition("#")
        address = join(self._address, address)
        if address not in self._documents:
            raise DocumentError(f"The reference '{reference}' leads outside the document.")
        node = self._documents[address]
        if isinstance(node, DocumentError):
            raise DocumentError(f"The reference '{reference}' cannot be followed. {node}")
        first, *steps = unquote(pointer).split("/")
        try:
            if first:
                raise LookupError
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key)] if isinstance(node, list) else node[key]
        except (LookupError, TypeError, ValueError):
            raise DocumentError(f"The reference '{reference}' leads to nothing.") from None
        return node

    def follow(self, node: Any) -> Any:
        """What a node stands for. Keys beside a `$ref` override those of its target."""
        for _ in range(MAX_HOPS):
            if (reference := reference_of(node)) is None:
                return node
            target = self.target(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = target | beside if beside and isinstance(target, dict) else target
        raise DocumentError(f"The reference '{reference}' leads only to more references.")


def reference_of(node: Any) -> str | None:
    reference = node.get("$ref") if isinstance(node, dict) else None
    return reference if isinstance(reference, str) else None


def join(base: str, reference: str) -> str:
    """A reference as an absolute address. One that is malformed stays as it is."""
    try:
        return urljoin(base, reference)
    except ValueError:
        return reference
