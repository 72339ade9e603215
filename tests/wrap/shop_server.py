"""An MCP server that knows nothing of gmonk."""

import os
from pathlib import Path

import psycopg
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop")


def execute(statement, *params):
    with psycopg.connect(os.environ["SHOP_DSN"]) as conn:
        return conn.execute(statement, params).fetchone()[0]


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def stock(item: int) -> int:
    return execute("select n from t where id = %s", item)


@server.tool(annotations=ToolAnnotations(open_world_hint=False))
def restock(item: int) -> int:
    return execute("update t set n = n + 10 where id = %s returning n", item)


@server.tool()
def db_rename(item: int) -> str:
    return execute("update t set note = 'renamed' where id = %s returning note", item)


@server.tool()
def charge(amount: int, api_key: str) -> dict:
    with Path("charges").open("a") as charges:
        print(amount, file=charges)
    return {"id": "ch_1", "amount": amount}


@server.tool(annotations=ToolAnnotations(open_world_hint=False))
def write_file(name: str) -> str:
    raise OSError("the disk is full")


if __name__ == "__main__":
    server.run()
