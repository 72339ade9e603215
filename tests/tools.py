"""Find a program that tests need, installing it if the machine lacks it.

`python -m tests.tools` fetches them all ahead of a test run.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gmonk.errors import GmonkError
from gmonk_demo.sandbox import packages, server_programs


@dataclass(frozen=True)
class Source:
    debian: str = ""
    conda_forge: str | None = None
    folder: str = "**/*bin"
    """Where Debian's package keeps the program."""
    pypi: str | None = None
    """A requirement that needs an environment of its own."""
    instead: tuple[str, ...] = ()
    """Programs that do as well, where the machine has one."""


SOURCES = {
    "promtool": Source(debian="prometheus"),  # conda-forge's build leaves it out
    "systemd-analyze": Source(debian="systemd"),
    "pgbouncer": Source(debian="pgbouncer"),
    "node": Source(conda_forge="nodejs=22"),  # Debian 12 has version 18
    "pgspot": Source(pypi="pgspot==0.9.4"),  # it pins an older pglast than gmonk's
    "chromium-headless-shell": Source(
        debian="chromium-headless-shell chromium-common",  # it looks for the latter's ICU data beside itself
        folder="usr/lib/chromium",
        instead=("chromium", "google-chrome"),
    ),
}


@cache
def tool(name: str) -> Path:
    if found := _find(name):
        return found
    with packages.install_lock():
        if not _find(name):
            _install(name, SOURCES[name])
    if found := _find(name):
        return found
    raise GmonkError(f"The tests need {name}, which could not be installed. Install it and put it on PATH.")


def _find(name: str) -> Path | None:
    prefix = packages.cache_dir() / name
    system = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    found = (shutil.which(each, path=system) for each in (name, *SOURCES[name].instead))
    first = next(filter(None, found), None) or shutil.which(name, path=prefix / "bin")
    return Path(first) if first else None


def _install(name: str, source: Source) -> None:
    prefix = packages.cache_dir() / name
    if source.pypi:
        subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
        subprocess.run([prefix / "bin" / "pip", "install", "--quiet", source.pypi], check=True)
        return
    if source.conda_forge and packages.from_conda_forge(source.conda_forge, prefix):
        return
    if source.debian:
        packages.from_debian(source.debian, prefix, f"{source.folder}/{name}")


if __name__ == "__main__":
    print(server_programs(), *map(tool, SOURCES), sep="\n")
