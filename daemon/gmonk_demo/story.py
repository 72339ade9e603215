"""The incident, and the check that it ended well."""

from collections.abc import Iterable

import psycopg

from gmonk.display.screen import line
from gmonk.errors import GmonkError
from gmonk_demo import payments, shop
from gmonk_demo.environment import Environment, environment


def play(keep: bool) -> None:
    line("Starting a throwaway PostgreSQL with a small shop in it.", "bold")
    with environment(keep) as demo:
        with shop.selling(demo.dsn) as orders:
            _tell("The shop takes orders from now on. Meanwhile an agent prepares a sale.")
            shop.let_the_agent_work(demo.dsn, demo.ledger)
            demo.type("show", shop.RUN)
            if keep:
                demo.type("report", shop.RUN, "--output", str(demo.folder / "report.html"))

            _tell("A 90% coupon? Remove that action and what depends on it, and keep the rest.")
            demo.type("excise", shop.RUN, "2")
            check_excise(demo)

            _tell("The rest is no better. Take it all back, and refund the charge.")
            demo.type("reverse-plan", shop.RUN)
            demo.type("reverse-run", shop.RUN, "--approve-compensations")
        check_undo(demo, orders)
        _tell(f"Checked against a twin shop that took the same {len(orders)} orders and had no agent:")
        line("every row is equal, and the charge was refunded once.", "bold green")


def _tell(text: str) -> None:
    line()
    line(text, "bold")


def check_excise(demo: Environment) -> None:
    with psycopg.connect(demo.dsn) as conn:
        found = shop.contents(conn)
    if found["coupons"] or any(coupon or points < 5000 for _, _, points, coupon in found["customers"]):
        raise GmonkError(f"The demo went wrong: the excise left {found['coupons']} and {found['customers']}.")


def check_undo(demo: Environment, orders: Iterable[int]) -> None:
    with psycopg.connect(demo.dsn) as conn, psycopg.connect(demo.twin_dsn, autocommit=True) as twin:
        for order in orders:
            shop.sell(twin, order)
        found, expected = shop.contents(conn), shop.contents(twin)
    for table in shop.TABLES:
        if found[table] != expected[table]:
            raise GmonkError(f"The demo went wrong: {table} holds {found[table]} instead of {expected[table]}.")
    if (booked := list(payments.entries(demo.ledger).values())) != [4900, -4900]:
        raise GmonkError(f"The demo went wrong: the payments are {booked} instead of one charge and its refund.")
