"""A server made with the official SDK."""

import asyncio
import os

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel


class Tree(BaseModel):
    size: int
    branches: list["Tree"] = []


def build():
    key = os.getenv("A_KEY", "")
    server = MCPServer("test peer", instructions=f"For {key}.", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def pid() -> int:
        return os.getpid()

    @server.tool()
    def grow(tree: Tree, by: int = 1) -> Tree:
        """Grow a tree."""
        return Tree(size=tree.size + by, branches=tree.branches)

    @server.tool()
    def tell(token: str) -> str:
        raise ToolError(f"{token} {token[::-1]} {os.getenv('A_KEY')} {os.getenv('UNSHARED')}")

    @server.tool()
    def whoami(context: Context) -> str:
        return f"{context.headers['authorization']} {context.headers['authorization'][::-1]}"

    @server.tool()
    def repeat(times: int, text: str = key, fail: bool = False) -> str:
        if fail:
            raise ToolError(text * times)
        return text * times

    @server.tool()
    def picture() -> Image:
        return Image(data=b"\x89PNG", format="png")

    @server.tool()
    async def hang() -> str:
        await asyncio.sleep(600)

    @server.tool()
    def die() -> str:
        os._exit(1)

    return server


if __name__ == "__main__":
    build().run()
