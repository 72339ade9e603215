"""Tag the connections of a wrapped Python program, which imports this module as it starts.

Python programs take their URL apart, and no way of writing `options` in one suits them all: libpq needs `%3D`, which
configparser (and so Alembic) rejects, and SQLAlchemy hands `options` to asyncpg as an argument that it does not have.
So the program sees its URLs without the tag, which is added when a driver connects.

This runs in the program's own interpreter, 3.7 or later, where gmonk need not be installed.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

OPTION_VARIABLE = "GMONK_TAG_OPTION"  # holds, for example: -c gmonk.run_id=r1
PARAMETER_VARIABLE = "GMONK_TAG_PARAMETER"  # options=-c%20gmonk.run_id%3Dr1
AGENT_ROLE_ADVICE = "Give the program a login role of its own, and attribute its writes with: gmonk agent add ROLE"

_option = os.environ.get(OPTION_VARIABLE, "")
_parameter = os.environ.get(PARAMETER_VARIABLE, "")
_run_id = os.environ.get("GMONK_RUN_ID", "")
_tagged_urls: dict[str, str] = {}  # by the form that the program sees
_refusing: set[str] = set()


def refuses_tag(error: Exception) -> bool:
    """Whether the error is a pooler's refusal of a startup option, in PgBouncer's words or RDS Proxy's."""
    return "unsupported startup parameter" in str(error) or "command-line options" in str(error)


def _without_tag(value: str) -> str:
    if not (_parameter and value.endswith(("?" + _parameter, "&" + _parameter))):
        return value
    original = value[: -len(_parameter) - 1]
    _tagged_urls[original] = value
    return original


def _with_tag(value: Any) -> Any:
    if isinstance(value, dict) or value is os.environ:
        return {name: _with_tag(each) for name, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_with_tag(each) for each in value]
    return _tagged_urls.get(value, value) if isinstance(value, str) else value


def _hide_tags() -> None:
    """The programs that this one starts may not be Python, so they get the tagged URLs again."""
    sys.argv[:] = map(_without_tag, sys.argv)
    for name, value in list(os.environ.items()):
        if _without_tag(value) != value:
            os.environ[name] = _without_tag(value)
            os.putenv(name, value)  # what a child inherits; os.environ does not see this
    if _tagged_urls:
        execve = os.execve
        os.execve = lambda path, argv, env: execve(path, _with_tag(argv), _with_tag(env))


def _patch_subprocess(subprocess: Any) -> None:
    from functools import wraps

    start = subprocess.Popen.__init__

    @wraps(start)
    def start_tagged(self: Any, args: Any, *more: Any, **keywords: Any) -> None:
        if keywords.get("env"):
            keywords["env"] = _with_tag(keywords["env"])
        start(self, _with_tag(args), *more, **keywords)

    if _tagged_urls:
        subprocess.Popen.__init__ = start_tagged


def _libpq_keywords(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What to add to a connection's parameters so that it has the tag, and so that it has not."""
    inherited = given.get("options") is None
    options = os.environ.get("PGOPTIONS", "") if inherited else given["options"]
    untagged = {"options": f"{options} ".replace(f"{_option} ", "").strip()}
    if inherited and (given.get("service") or "PGSERVICE" in os.environ):
        return {}, untagged  # the service's own options must not be replaced
    return {"options": options if _option in options else f"{_option} {options}".strip()}, untagged


def _asyncpg_keywords(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    return {"server_settings": {"gmonk.run_id": _run_id, **(given.get("server_settings") or {})}}, {}


def _attempts(server: str, tagged: dict[str, Any], untagged: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if server not in _refusing:
        yield tagged
        # If PGOPTIONS lacks the tag, gmonk has found such a server itself, and has said so.
        if not _refusing and _option in os.environ.get("PGOPTIONS", ""):
            finding = f"a pooler refused the tag, so writes through it are not in run {_run_id}"
            print(f"gmonk: WARNING: {finding}. {AGENT_ROLE_ADVICE}", file=sys.stderr)
        _refusing.add(server)
    yield untagged


def _tagging(connect: Any, parse: Callable[..., Any], choose: Callable[..., Any], dsn_at: int = 0) -> Any:
    """Wrap a driver's connect function. It tries with the tag, and goes on without if a pooler refuses that."""
    from functools import wraps
    from inspect import iscoroutinefunction

    def attempts(args: Any, keywords: dict[str, Any]) -> Iterator[dict[str, Any]]:
        dsn = args[dsn_at] if len(args) > dsn_at else keywords.get("dsn") or keywords.get("conninfo")
        given = {**parse(dsn or ""), **{name: value for name, value in keywords.items() if value is not None}}
        server = repr([dsn, given.get("host"), given.get("port")])
        return ({**keywords, **more} for more in _attempts(server, *choose(given)))

    def blocking(*args: Any, **keywords: Any) -> Any:
        for attempt in attempts(args, keywords):
            try:
                return connect(*args, **attempt)
            except Exception as error:
                if not refuses_tag(error):
                    raise
                refusal = error
        raise refusal

    async def awaiting(*args: Any, **keywords: Any) -> Any:
        for attempt in attempts(args, keywords):
            try:
                return await connect(*args, **attempt)
            except Exception as error:
                if not refuses_tag(error):
                    raise
                refusal = error
        raise refusal

    return wraps(connect)(awaiting if iscoroutinefunction(connect) else blocking)


def _patch_psycopg(psycopg: Any) -> None:
    for kind in (psycopg.Connection, psycopg.AsyncConnection):
        connect = _tagging(kind.connect.__func__, psycopg.conninfo.conninfo_to_dict, _libpq_keywords, dsn_at=1)
        kind.connect = classmethod(connect)
    psycopg.connect = psycopg.Connection.connect


def _patch_psycopg2(psycopg2: Any) -> None:
    psycopg2.connect = _tagging(psycopg2.connect, psycopg2.extensions.parse_dsn, _libpq_keywords)


def _patch_asyncpg(asyncpg: Any) -> None:
    asyncpg.connect = asyncpg.connection.connect = _tagging(asyncpg.connect, lambda _dsn: {}, _asyncpg_keywords)


_PATCHES = {
    "asyncpg": _patch_asyncpg,
    "psycopg": _patch_psycopg,
    "psycopg2": _patch_psycopg2,
    "subprocess": _patch_subprocess,
}


class _PatchingFinder:
    """An import hook, so that no driver is loaded unless the program asks for it."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, _path: Any = None, _target: Any = None) -> Any:
        if name not in _PATCHES or name in self._finding or name in sys.modules:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec: Any = find_spec(name)
        finally:
            self._finding.remove(name)
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # one loader may serve a whole archive
                    _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec


def _patch(module: Any) -> None:
    try:  # noqa: SIM105
        _PATCHES[module.__name__](module)
    except AttributeError:  # a module of the program's own has the driver's name
        pass


def _import_shadowed_module() -> None:
    """The interpreter may have a sitecustomize of its own, which this one hides."""
    folder = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    if _option:
        _hide_tags()
        sys.meta_path.insert(0, _PatchingFinder())
        for loaded in _PATCHES.keys() & sys.modules.keys():
            _patch(sys.modules[loaded])
    _import_shadowed_module()
