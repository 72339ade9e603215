"""The `demo` command."""

import signal
import sys
from typing import Annotated

import typer


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the server and the daemon running, for psql.")] = False,
) -> None:
    """Watch an agent damage a throwaway shop, and gmonk undo it. Touches no database of yours.

    Example: gmonk demo --keep
    """
    from gmonk_demo.story import play

    for number in (signal.SIGTERM, signal.SIGHUP):  # unwinding removes the server
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    play(keep)
