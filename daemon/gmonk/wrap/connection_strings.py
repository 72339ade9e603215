"""Recognise the connection strings that a program is given, and read them as libpq would. No I/O."""

import getopt
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from gmonk.database import is_ambiguous_url

Parameters = dict[str, str]
Services = Mapping[str, Parameters]

_URL = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?P<driver>\+\w+)?://\S*")
_FLAG = re.compile(r"--?[\w-]+=")
_VARIABLES = {option.keyword.decode(): (option.envvar or b"").decode() for option in pq.Conninfo.parse(b"")}

_PSQL_SHORT = "aAbc:d:eEf:F:h:HlL:no:p:P:qR:sStT:U:v:VwWxXz01"
_PSQL_LONG = """command= csv dbname= echo-all echo-errors echo-hidden echo-queries expanded field-separator= file= host=
html list log-file= no-align no-password no-psqlrc output= port= pset= quiet set= single-transaction tuples-only
username= variable="""
_PSQL_KEYWORDS = {"-d": "dbname", "-h": "host", "-p": "port", "-U": "user"}
_PSQL_KEYWORDS |= {"--dbname": "dbname", "--host": "host", "--port": "port", "--username": "user"}


@dataclass(frozen=True)
class Url:
    address: str
    query: list[str]
    """Each `name=value`, still encoded."""
    driver: str | None
    """SQLAlchemy's, as in postgresql+asyncpg://."""

    def parameter(self, name: str) -> str | None:
        found = [each.partition("=")[2] for each in self.query if each.startswith(f"{name}=")]
        return found[-1] if found else None


def parse_url(value: str) -> Url | None:
    if not (url := _URL.fullmatch(value)):
        return None
    # libpq allows a bare "?" in a password.
    credentials = match.end() if (match := re.match(r"[^/]*//[^/@=]*@", value)) else 0
    address, _, query = value[credentials:].partition("?")
    return Url(value[:credentials] + address, [each for each in query.split("&") if each], url["driver"])


def parse_keywords(value: str) -> Parameters | None:
    """The parameters of a string such as `dbname=shop port=6432`."""
    if "=" not in value or _URL.match(value):
        return None
    parameters = _parse(value) or {}
    # `host=a port=80` could be meant for any kind of server, and a lone `dbname=a` or `options=b` for make.
    is_certain = "service" in parameters or (len(parameters) > 1 and parameters.keys() & {"dbname", "options"})
    return parameters if is_certain else None


def split_flag(argument: str) -> tuple[str, str]:
    """`--url=postgres://db` as `--url=` and its value."""
    flag = match[0] if (match := _FLAG.match(argument)) else ""
    return flag, argument.removeprefix(flag)


def psql_keywords(command: Sequence[str]) -> str | None:
    """What a psql command's own -h, -p, -U and -d name, as one connection string."""
    if PurePath(command[0]).name != "psql":
        return None
    try:
        options, operands = getopt.gnu_getopt(list(command[1:]), _PSQL_SHORT, _PSQL_LONG.split())
    except getopt.GetoptError:
        return None
    named = {_PSQL_KEYWORDS[option]: value for option, value in options if option in _PSQL_KEYWORDS}
    named |= zip([keyword for keyword in ("dbname", "user") if keyword not in named], operands, strict=False)
    if not named or re.search("=|://", named.get("dbname", "")):  # that is a connection string, and found as one
        return None
    return make_conninfo("", **{"dbname": ""} | named)


def libpq_parameters(value: str, environment: Mapping[str, str], services: Services) -> Parameters | None:
    """Where the string leads, with a service's and the environment's defaults. None if that is not certain."""
    url = parse_url(value)
    given = _url_parameters(url) if url else _parse(value)
    if given is None or is_ambiguous_url(f"postgres://{value.partition('://')[2]}"):
        return None
    defaults = {keyword: environment[name] for keyword, name in _VARIABLES.items() if name in environment}
    service = (defaults | given).get("service")
    if service is not None and service not in services:
        return None
    merged = defaults | services.get(service or "", {}) | {name: text for name, text in given.items() if text}
    return {name: text for name, text in merged.items() if name != "service" and name in _VARIABLES}


def _url_parameters(url: Url) -> Parameters | None:
    """Those that only another driver knows, such as Prisma's `schema`, are left out."""
    parameters = _parse(f"postgresql://{url.address.partition('://')[2]}")
    query = {name: unquote(text) for name, _, text in (each.partition("=") for each in url.query)}
    if query.get("ssl", "false") not in ("false", "0", "disable"):
        query.setdefault("sslmode", query["ssl"] if query["ssl"].startswith("verify") else "require")
    if query.get("sslmode") == "no-verify":  # node-postgres's word
        query["sslmode"] = "require"
    return None if parameters is None else parameters | query


def _parse(conninfo: str) -> Parameters | None:
    try:
        return {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
    except (psycopg.ProgrammingError, UnicodeError):
        return None
