"""The commands that gmonk suggests. Each can be pasted into a shell, and reaches the database that this one did."""

import re
import shlex
from collections.abc import Sequence

_connection: list[str] = []  # the --dsn and --settings of this process's command line

_ends_in_command = re.compile(r"(?:(?<=: )|(?<=run ))gmonk ([a-z]+(?: --[a-z-]+)*)$")


def carry_over(options: Sequence[str]) -> None:
    """Add these options to every command that is suggested from now on."""
    _connection[:] = options


def command(name: str, run: str | None = None, *rest: object) -> str:
    """`name` is printed as it is, and may include fixed options. In `rest`, arguments come before options.

    command("show", "it's", 4, "--rows", 100) gives: gmonk show 'it'"'"'s' 4 --rows 100 --dsn postgresql:///shop
    """
    words = [*([] if run is None else [run]), *map(str, rest), *_connection]
    if run and run.startswith("-"):
        options = next((n for n, word in enumerate(words) if n and word.startswith("--")), len(words))
        words = [*words[options:], "--", *words[:options]]
    return " ".join(["gmonk", name, *map(_quoted, words)])


def completed(message: str) -> str:
    """Complete a fixed command that ends a message, such as the server's hint "To repair it, run: gmonk install"."""
    return _ends_in_command.sub(lambda found: command(found[1]), message)


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    raw = word.encode(errors="surrogateescape")
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in raw)
    return f"$'{''.join(escaped)}'"
