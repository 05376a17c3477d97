"""An MCP server's tool as a function."""

import base64
from collections.abc import Mapping
from typing import Any

from mcp import types

from kernlet.contents import FunctionResult, to_text
from kernlet.contents.binary import Binary
from kernlet.errors import DocumentError, FunctionError
from kernlet.filters import Invocation
from kernlet.functions import KernelFunction, Parameter, Signature
from kernlet.plugins.guards import ERROR_LENGTH, Approval, Secrets, needs_approval
from kernlet.plugins.mcp.connection import Connection
from kernlet.plugins.schemas import Schemas, fix
from kernlet.schema.references import References


class ToolFunction(KernelFunction):
    """`matched` has the keys of `fixed` that the tool takes."""

    def __init__(
        self,
        tool: types.Tool,
        connection: Connection,
        fixed: Mapping[str, Any],
        secrets: Secrets,
        approval: Approval,
        timeout: float,
        max_bytes: int,
    ) -> None:
        input, output = _hide_notes([tool.input_schema, tool.output_schema or {}], secrets)
        # The official SDKs wrap a result that is not an object in one, under this key.
        named = output.get("properties")
        self._wrapped = isinstance(named, dict) and [*named] == ["result"]
        schemas = Schemas(References(input))
        try:
            fields = schemas.fields(input)
            kinds = {name: schemas.type_of(raw) for name, raw in fields.properties.items()}
            others = input.get("additionalProperties")
            rest = schemas.type_of(others) if others not in (None, False) and not kinds else None
            result = output["properties"]["result"] if self._wrapped else output
            self._output = Schemas(References(output), omit="writeOnly").type_of(result)
        except DocumentError as error:
            raise DocumentError(f"The schema of the tool '{tool.name}': {error}") from None
        keys = {key.casefold(): key for key in fixed}
        parameters = []
        self._fixed: dict[str, Any] = {}
        self.matched: set[str] = set()
        for name, kind in kinds.items():
            parameter = Parameter(name, kind, kind.description, name in fields.required)
            if key := keys.get(name.casefold()):
                self._fixed[name] = fix(parameter, fixed[key], tool.name)
                self.matched.add(key)
            else:
                parameters.append(parameter)
        hints = tool.annotations or types.ToolAnnotations()
        super().__init__(
            tool.name,
            secrets.hide((tool.description or tool.title or "").strip()),
            Signature(parameters, rest=rest),
            approval=needs_approval(approval, writes=not hints.read_only_hint),
            idempotent=bool(hints.idempotent_hint),
            read_only=bool(hints.read_only_hint),
            timeout=timeout,
        )
        self._connection, self._secrets, self._max_bytes = connection, secrets, max_bytes

    @property
    def output_schema(self) -> dict[str, Any]:
        return self._output.schema

    async def call(self, step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
        try:
            result = await self._connection.call(self.name, values | self._fixed)
        except FunctionError:
            raise
        except Exception as error:  # the SDK has no one root for its failures
            problem = f"The MCP server gave no result: {self._secrets.hide(cause(error))}"
        else:
            if len(result.model_dump_json(exclude_unset=True).encode()) > self._max_bytes:
                raise FunctionError(
                    f"The tool ran, and gave more than {self._max_bytes} bytes. Ask for less."
                )
            if not result.is_error:
                return FunctionResult(self._value(result))
            said = "\n".join(to_text(self._block(block)) for block in result.content)
            problem = said or "The tool failed."
        # Out here, so that the error with the secrets is not kept.
        raise FunctionError(problem[:ERROR_LENGTH])

    def _value(self, result: types.CallToolResult) -> Any:
        structured = result.structured_content
        if self._wrapped and isinstance(structured, dict) and "result" in structured:
            return self._secrets.hide(structured["result"])
        if structured is not None:
            return self._secrets.hide(structured)
        blocks = [self._block(block) for block in result.content]
        if all(isinstance(block, str) for block in blocks):
            return "\n".join(blocks)
        return blocks[0] if len(blocks) == 1 else blocks

    def _block(self, block: types.ContentBlock) -> Any:
        hide = self._secrets.hide
        content = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(content, types.TextContent | types.TextResourceContents):
            return hide(content.text)
        if isinstance(content, types.ResourceLink):
            return hide(content.model_dump(mode="json", by_alias=True, exclude_none=True))
        data = content.blob if isinstance(content, types.BlobResourceContents) else content.data
        try:
            decoded = base64.b64decode(data)
        except ValueError:
            raise FunctionError("The tool ran, and gave data that is not valid base64.") from None
        return Binary(hide(decoded), content.mime_type or "application/octet-stream")


def _hide_notes(schema: Any, secrets: Secrets) -> Any:
    """A server may show its own settings as defaults. What a value is checked by stays as it is."""
    if isinstance(schema, list):
        return [_hide_notes(item, secrets) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: secrets.hide(item)
        if key in ("description", "title", "default") and isinstance(item, str)
        else _hide_notes(item, secrets)
        for key, item in schema.items()
    }


def cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
