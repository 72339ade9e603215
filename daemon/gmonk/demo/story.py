"""The incident, and the check that it ended well."""

from collections.abc import Iterable

import psycopg

from gmonk.demo import payments, shop
from gmonk.demo.stage import Stage, staged
from gmonk.display.screen import line
from gmonk.errors import GmonkError


def play(keep: bool) -> None:
    line("Starting a throwaway PostgreSQL with a small shop in it.", "bold")
    with staged(keep) as stage:
        with shop.selling(stage.dsn) as orders:
            _tell("The shop takes orders from now on. Meanwhile an agent prepares a sale.")
            shop.let_the_agent_work(stage.dsn, stage.ledger)
            stage.type("show", shop.RUN)
            if keep:
                stage.type("report", shop.RUN, "--output", str(stage.folder / "report.html"))

            _tell("A 90% coupon? Remove that action and what depends on it, and keep the rest.")
            stage.type("excise", shop.RUN, "2")
            check_excise(stage)

            _tell("The rest is no better. Take it all back, and refund the charge.")
            stage.type("reverse-plan", shop.RUN)
            stage.type("reverse-run", shop.RUN, "--approve-compensations")
        check_undo(stage, orders)
        _tell(f"Checked against a twin shop that took the same {len(orders)} orders and had no agent:")
        line("every row is equal, and the charge was refunded once.", "bold green")


def _tell(text: str) -> None:
    line()
    line(text, "bold")


def check_excise(stage: Stage) -> None:
    with psycopg.connect(stage.dsn) as conn:
        found = shop.contents(conn)
    if found["coupons"] or any(coupon or points < 5000 for _, _, points, coupon in found["customers"]):
        raise GmonkError(f"The demo went wrong: the excise left {found['coupons']} and {found['customers']}.")


def check_undo(stage: Stage, orders: Iterable[int]) -> None:
    with psycopg.connect(stage.dsn) as conn, psycopg.connect(stage.twin_dsn, autocommit=True) as twin:
        for order in orders:
            shop.sell(twin, order)
        found, expected = shop.contents(conn), shop.contents(twin)
    for table in shop.TABLES:
        if found[table] != expected[table]:
            raise GmonkError(f"The demo went wrong: {table} holds {found[table]} instead of {expected[table]}.")
    if (booked := list(payments.entries(stage.ledger).values())) != [4900, -4900]:
        raise GmonkError(f"The demo went wrong: the payments are {booked} instead of one charge and its refund.")
