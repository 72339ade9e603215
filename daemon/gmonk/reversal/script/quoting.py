"""Names, values and comments for a script that people read, and that editors and terminals handle. No I/O.

psycopg.sql leaves control characters as they are. Here they are escaped, so that a value cannot steer a terminal, and
survives a change of line endings. So are backslashes, whose meaning would depend on standard_conforming_strings.
"""

import re
from collections.abc import Iterator

_CONTROLS = "\x00-\x1f\x7f"
_UNICODE_CONTROLS = "\x80-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_quoted_token = re.compile(r"""\bE'(?:[^'\\]|\\.|'')*'|(?:'[^']*')+|(?:"[^"]*")+""", re.DOTALL)
_control = re.compile(f"[{_CONTROLS}{_UNICODE_CONTROLS}]")


class Quoting:
    def __init__(self, encoding: str) -> None:
        """`encoding` is the database's. SQL_ASCII has no escapes beyond ASCII."""
        self._unsafe = re.compile(f"[\\\\{_CONTROLS}{'' if encoding == 'SQL_ASCII' else _UNICODE_CONTROLS}]")

    def literal(self, value: str | None) -> str:
        r"""'it''s', or U&'two\000alines'."""
        return "NULL" if value is None else self._escaped("'" + value.replace("'", "''") + "'")

    def fragment(self, text: str) -> str:
        """SQL that the server has written, with its quoted names and strings escaped in the same way."""
        return _quoted_token.sub(lambda found: self._escaped(found[0]), text)

    def _escaped(self, token: str) -> str:
        if token.startswith("E"):
            return self._unsafe.sub(lambda found: found[0] if found[0] == "\\" else f"\\u{ord(found[0]):04x}", token)
        escaped, count = self._unsafe.subn(_unicode_escape, token)
        return "U&" + escaped if count else token


def _unicode_escape(found: re.Match[str]) -> str:
    return "\\\\" if found[0] == "\\" else f"\\{ord(found[0]):04x}"


def comment(text: str) -> str:
    """One line, whatever the text holds."""
    return ("-- " + _control.sub(lambda found: found[0].encode("unicode_escape").decode(), text)).rstrip()


def commented(text: str) -> Iterator[str]:
    """Statements and comments, as nothing but comments."""
    return (comment(line.removeprefix("-- ")) for line in text.split("\n"))


def block(body: str) -> str:
    """A DO statement, in dollar quotes that its body does not hold."""
    tag = "$gmonk$"
    while tag in body:
        tag = tag[:-1] + "_$"
    return f"DO {tag}\n{body}\n{tag};"
