"""Fetch programs from conda-forge or Debian into a cache folder, leaving the rest of the machine as it is."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_dir() -> Path:
    # Servers refuse to run as root, and the account that they run as cannot enter root's home.
    if os.geteuid() == 0:
        return Path("/var/cache/gmonk")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gmonk"


@contextmanager
def install_lock() -> Iterator[None]:
    """Keeps parallel test workers from installing the same thing at once."""
    umask = os.umask(0o022)  # the server's account must be able to read it
    try:
        cache_dir().mkdir(parents=True, exist_ok=True)
        with (cache_dir() / "install.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    finally:
        os.umask(umask)


def from_conda_forge(package: str, prefix: Path) -> bool:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        return False
    print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
    if _succeeds(conda, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge", package):
        return True
    shutil.rmtree(prefix, ignore_errors=True)
    return False


def from_debian(package: str, prefix: Path, programs: str) -> bool:
    """Unpack packages, with those they need that the machine lacks, and put launchers for `programs` in prefix/bin.

    Unlike an install, this takes no privileges and starts no service. `programs` is a glob within the package.
    """
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return False
    print(f"Unpacking Debian's {package} into {prefix}", file=sys.stderr)
    root = prefix / "root"
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="gmonk-apt-") as scratch:
        # The machine's own package lists may be missing or out of date, and only root can refresh those.
        for folder in ("lists", "archives"):
            Path(scratch, folder, "partial").mkdir(parents=True)
        options = f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "Debug::NoLocking=true"
        apt = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
        _succeeds(*apt, "update")  # one unreachable source need not matter
        if not _succeeds(
            *apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *package.split()
        ):
            return False
        if not all(_succeeds("dpkg-deb", "-x", str(deb), str(root)) for deb in Path(scratch).glob("archives/*.deb")):
            return False
    _write_launchers(root, programs, prefix / "bin")
    return True


def _write_launchers(root: Path, programs: str, folder: Path) -> None:
    libraries = sorted({str(found.parent) for found in root.glob("**/lib/*-linux-gnu*/**/lib*.so*")})
    folder.mkdir(exist_ok=True)
    for program in root.glob(programs):
        words = ["env", f"LD_LIBRARY_PATH={os.pathsep.join(libraries)}", str(program)]
        (folder / program.name).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / program.name).chmod(0o755)


def _succeeds(*command: str) -> bool:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    return done.returncode == 0
