"""The official Python client of MCP, for tests that are not async."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx2
import jwt
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

T = TypeVar("T")


@dataclass
class McpClient:
    """Connects anew for each request. The mode `legacy` begins with `initialize`, as clients before 2026 do."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    mode: str = "auto"

    def tools(self) -> dict[str, Any]:
        return {tool.name: tool for tool in self.session(lambda client: client.list_tools()).tools}

    def call(self, name: str, /, **arguments: Any) -> str:
        """The text of a call that must succeed."""
        result = self.session(lambda client: client.call_tool(name, arguments))
        assert not result.is_error, result
        return str(result.content[0].text).strip()

    def failure(self, name: str, /, **arguments: Any) -> str:
        """The text of a call that must fail, as a result or as an error of the protocol."""
        try:
            result = self.session(lambda client: client.call_tool(name, arguments))
        except MCPError as error:
            return error.message
        assert result.is_error, result
        return str(result.content[0].text)

    def session(self, use: Callable[[Client], Awaitable[T]]) -> T:
        async def run() -> T:
            async with (
                httpx2.AsyncClient(headers=dict(self.headers), timeout=90, trust_env=False) as http,
                Client(streamable_http_client(self.url, http_client=http), mode=self.mode) as client,
            ):
                return await use(client)

        try:
            return asyncio.run(run())
        except Exception as error:
            # Each of the client's task groups wraps the error once more.
            cause = error
            while hasattr(cause, "exceptions"):
                cause = cause.exceptions[0]
            raise cause from None


def token(key: str, namespaces: object) -> dict[str, str]:
    """The header with a token for these namespaces."""
    claims = {"sub": "agent", "exp": int(time.time()) + 600, "allowed_namespaces": namespaces}
    return {"Authorization": f"Bearer {jwt.encode(claims, key)}"}
