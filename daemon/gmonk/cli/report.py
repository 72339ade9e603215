"""The `report` command, which writes a run and its undo as one HTML page."""

import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from gmonk.cli.common import Dsn, Json, Run, SettingsFile, Target, answer
from gmonk.cli.progress import progress
from gmonk.display.screen import line
from gmonk.errors import GmonkError, UsageError

Output = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Where to write it; - is standard output. Else gmonk-RUN.html."
    ),
]


def report(run: Run, output: Output = None, dsn: Dsn = None, settings: SettingsFile = None, json: Json = False) -> None:
    """Write a run and the plan for its undo to one self-contained HTML file. Changes nothing.

    Example: gmonk report nightly-7 --output incident.html
    """
    from gmonk.display.plans import headline
    from gmonk.report.gather import MOST_WRITES, gather
    from gmonk.report.page import render
    from gmonk.reversal.model import Mode, Request

    piped = output == Path("-")
    if piped and json:
        raise UsageError("--json and --output - would both use standard output. Give --output a file.")
    target = Target(dsn, settings)
    with target.journal() as conn, progress() as shown:
        request = Request(
            "reverse-plan",
            run,
            Mode.PREVIEW,
            stale=target.stale,
            most_writes=MOST_WRITES,
            lists_writes=True,
            report=shown,
        )
        made = gather(conn, target.dsn, target.settings, request)
    page = render(made).encode(errors="backslashreplace")
    if piped:
        sys.stdout.buffer.write(page)
        return
    file = output or file_name(run)
    _write(file, page)

    def tell() -> None:
        line(headline(made.plan), "bold")
        if made.left_out:
            line(f"The report leaves out {', '.join(omission.words for omission in made.omissions())}.")
        line(f"Wrote {file}", wrap=False)

    answer(json, {"file": file} | made.document(), tell)


def file_name(run: str) -> Path:
    """The agent chose the run id, so it must not choose the folder, nor another run's file."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "_", run)[:100]
    return Path(f"gmonk-{safe}{'' if safe == run else '-' + hashlib.sha256(run.encode()).hexdigest()[:8]}.html")


def _write(file: Path, page: bytes) -> None:
    try:
        # It holds row values, so a new file is its owner's alone.
        with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
            stream.write(page)
    except OSError as error:
        raise GmonkError(f"Cannot write the report to {file}: {error.strerror}.") from error
