"""The Model Context Protocol in both directions. It needs the `mcp` extra."""

from kernlet.errors import import_extra

import_extra("mcp", "mcp")

from kernlet.plugins.mcp.client import McpPlugin, mcp_plugin  # noqa: E402
from kernlet.plugins.mcp.server import mcp_server  # noqa: E402

__all__ = ["McpPlugin", "mcp_plugin", "mcp_server"]
