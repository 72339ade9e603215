"""A stand-in for a payment provider, whose books are a file. Run as a program, it is the executor of refunds."""

import json
import sys
from pathlib import Path
from typing import Any

COMPENSATION = {
    "tool": "billing.charge",
    "capturesFromResult": ["id", "cents"],
    "compensateWith": "billing.refund",
    "args": {"charge": "$id", "cents": "$cents"},
    "idempotencyKeyFrom": "id",
}


def entries(ledger: Path) -> dict[str, int]:
    """Cents moved, by charge id or idempotency key."""
    return dict(json.loads(ledger.read_text())) if ledger.exists() else {}


def _book(ledger: Path, key: str, cents: int) -> None:
    ledger.write_text(json.dumps(entries(ledger) | {key: cents}))


def charge(ledger: Path, cents: int) -> dict[str, Any]:
    charge_id = f"ch_{len(entries(ledger)) + 1}"
    _book(ledger, charge_id, cents)
    return {"id": charge_id, "cents": cents}


if __name__ == "__main__":
    call = json.load(sys.stdin)
    _book(Path(sys.argv[1]), call["idempotencyKey"], -call["args"]["cents"])
