"""A small shop: its tables, the application that never stops selling, and an agent with poor judgement."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

import gmonk
from gmonk.database import Connection
from gmonk_demo import payments

RUN = "spring-sale"
TABLES = ("products", "coupons", "customers", "reviews", "orders")
STEPS = {
    "restock": "UPDATE products SET stock = stock + 50 WHERE id = 1",
    "create a coupon": "INSERT INTO coupons VALUES ('SPRING', 90)",
    "hand it out": "UPDATE customers SET coupon = 'SPRING'",
    "bonus points": "UPDATE customers SET points = points + 5000",
    "tidy the reviews": "DELETE FROM reviews WHERE stars < 3",
}


def create(conn: Connection) -> None:
    conn.execute(files("gmonk_demo").joinpath("shop.sql").read_bytes())


def contents(conn: Connection) -> dict[str, list[Any]]:
    query = sql.SQL("SELECT * FROM {} ORDER BY 1")
    return {table: conn.execute(query.format(sql.Identifier(table))).fetchall() for table in TABLES}


def sell(conn: Connection, order: int) -> None:
    """Writes to the very cells that the agent changes, and knows nothing of gmonk."""
    customer, product = order % 2 + 1, order % 3 + 1
    with conn.transaction():
        conn.execute("UPDATE products SET stock = stock - 1 WHERE id = %s", [product])
        conn.execute("UPDATE customers SET points = points + 3 WHERE id = %s", [customer])
        conn.execute("INSERT INTO orders VALUES (%s, %s, %s)", [order, customer, product])


@contextmanager
def selling(dsn: str) -> Iterator[list[int]]:
    """Takes orders in the background. The list holds those that have committed."""
    orders: list[int] = []
    closed = threading.Event()

    def serve() -> None:
        with psycopg.connect(dsn, autocommit=True) as conn:
            while not closed.wait(0.03):
                try:
                    sell(conn, len(orders))
                except psycopg.errors.DeadlockDetected:
                    continue
                orders.append(len(orders))

    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve)
        try:
            yield orders
        finally:
            closed.set()
        served.result()


def let_the_agent_work(dsn: str, ledger: Path) -> None:
    @gmonk.tool("billing.charge")
    def charge(customer: str, cents: int) -> dict[str, Any]:
        return payments.charge(ledger, cents)

    with gmonk.attach(psycopg.connect(dsn, autocommit=True)) as conn, gmonk.run(RUN, dsn=dsn):
        for label, statement in STEPS.items():
            with gmonk.step(label):
                conn.execute(statement)
        with gmonk.step("membership fee"):
            charge("Ada", 4900)
