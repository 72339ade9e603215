"""Put a run id wherever a program may look for its connection options. No I/O."""

import re
from collections.abc import Mapping, Sequence
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

# SQLAlchemy passes a URL's parameters to these two drivers as arguments, and they reject `options`.
_URL = re.compile(r"(?:jdbc:)?postgres(?:ql)?(?:\+(?!asyncpg|pg8000)\w+)?://\S*")
_FLAG = re.compile(r"--?[\w-]+=")


def is_url(value: str) -> bool:
    return bool(_URL.fullmatch(value))


def tagged_environment(environment: Mapping[str, str], run_id: str) -> dict[str, str]:
    inherited = environment.get("PGOPTIONS", "")
    return {
        **{name: _tagged(value, run_id, inherited) for name, value in environment.items()},
        "PGOPTIONS": _options(inherited, run_id),
        "GMONK_RUN_ID": run_id,
    }


def tagged_command(command: Sequence[str], environment: Mapping[str, str], run_id: str) -> list[str]:
    """Many programs, MCP servers above all, take their URL as an argument."""
    tagged = []
    for argument in command:
        flag = match[0] if (match := _FLAG.match(argument)) else ""
        tagged.append(flag + _tagged(argument.removeprefix(flag), run_id, environment.get("PGOPTIONS", "")))
    return tagged


def _tagged(value: str, run_id: str, inherited: str) -> str:
    if _URL.fullmatch(value):
        return _tagged_url(value, run_id, inherited)
    return _tagged_keywords(value, run_id) if "options" in value and "://" not in value else value


def _tagged_url(url: str, run_id: str, inherited: str) -> str:
    """Options in a URL replace PGOPTIONS, so a URL that had none takes those over."""
    # libpq allows a bare "?" in a password.
    credentials = match.end() if (match := re.match(r"[^/]*//[^/@=]*@", url)) else 0
    address, _, query = url[credentials:].partition("?")
    kept = []
    for parameter in filter(None, query.split("&")):
        if parameter.startswith("options="):
            # Decoded and encoded again, a "+" would stop being the space that it is to most drivers.
            inherited = unquote(re.sub(r"(?<=-c)\+|\+(?=-[c-])", " ", parameter.removeprefix("options=")))
        else:
            kept.append(parameter)
    kept.append("options=" + quote(_options(inherited, run_id), safe=""))
    return f"{url[:credentials]}{address}?{'&'.join(kept)}"


def _tagged_keywords(value: str, run_id: str) -> str:
    try:
        options = conninfo_to_dict(value).get("options")
    except (psycopg.ProgrammingError, UnicodeError):
        return value
    return value if options is None else make_conninfo(value, options=_options(str(options), run_id))


def _options(existing: str, run_id: str) -> str:
    escaped = re.sub(r"([\\\s])", r"\\\1", run_id, flags=re.ASCII)
    return f"{existing} -c gmonk.run_id={escaped}".lstrip()
