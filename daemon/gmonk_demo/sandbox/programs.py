"""Find PostgreSQL's server programs, installing them if the machine has none."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from gmonk.errors import GmonkError
from gmonk_demo.sandbox import packages

SUPPORTED = range(14, 19)
USUAL_FOLDERS = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def server_programs(version: int | None = None) -> Path:
    """The folder that holds initdb, pg_ctl and postgres, of the given or else GMONK_PG_VERSION's major version."""
    version = version or _wanted_version()
    if (named := os.environ.get("PG_BIN")) and major_version(Path(named)) not in SUPPORTED:
        raise GmonkError(f"PG_BIN is {named}, which has no initdb of PostgreSQL 14 to 18. Correct or unset it.")
    if found := _find(version):
        return found
    with packages.install_lock():
        if found := _find(version) or _install(version):
            return found
    raise GmonkError(
        f"PostgreSQL {version or '14 to 18'} was not found, and neither conda-forge nor apt-get could install it. "
        "Install the server and set PG_BIN to the folder that holds initdb."
    )


def major_version(folder: Path) -> int | None:
    if not all((folder / program).is_file() for program in ("initdb", "pg_ctl", "postgres")):
        return None
    banner = subprocess.run([folder / "pg_ctl", "--version"], capture_output=True, text=True).stdout
    return int(number[0]) if (number := re.search(r"\d+", banner)) else None


def _wanted_version() -> int | None:
    wanted = os.environ.get("GMONK_PG_VERSION")
    if wanted and wanted not in map(str, SUPPORTED):
        raise GmonkError(f"GMONK_PG_VERSION is {wanted!r}. Set it to a major version from 14 to 18.")
    return int(wanted) if wanted else None


def _find(version: int | None) -> Path | None:
    acceptable = [version] if version else SUPPORTED
    return next((folder for folder in _candidates() if major_version(folder) in acceptable), None)


def _candidates() -> Iterator[Path]:
    if named := os.environ.get("PG_BIN"):
        yield Path(named).absolute()
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    for pattern in USUAL_FOLDERS:
        yield from sorted(Path("/").glob(pattern), reverse=True)
    yield from sorted(packages.cache_dir().glob("postgresql-*/bin"), reverse=True)


def _install(version: int | None) -> Path | None:
    major = version or SUPPORTED[-1]
    if not packages.from_conda_forge(f"postgresql={major}", packages.cache_dir() / f"postgresql-{major}"):
        package = f"postgresql-{version}" if version else "postgresql"
        prefix = packages.cache_dir() / f"postgresql-debian{version or ''}"
        packages.from_debian(package, prefix, "usr/lib/postgresql/*/bin/*")
    return _find(version)
