"""Install programs from conda-forge or Debian."""

import fcntl
import os
import shutil
import subprocess
import sys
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
    cache_dir().mkdir(parents=True, exist_ok=True)
    with (cache_dir() / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def from_conda_forge(package: str, prefix: Path) -> bool:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda is None:
        return False
    print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
    if _succeeds(conda, "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge", package):
        return True
    shutil.rmtree(prefix, ignore_errors=True)
    return False


def from_debian(package: str) -> bool:
    """Install system-wide, which takes root or sudo."""
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if not all(map(shutil.which, [*sudo, "apt-get"])):
        return False
    print(f"Installing {package} with apt-get", file=sys.stderr)
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120"]
    _succeeds(*apt, "update")
    return _succeeds(*apt, "install", "-y", "--no-install-recommends", package)


def unpack_from_debian(packages: list[str], prefix: Path) -> bool:
    """Unpack packages under `prefix`, which takes no privileges."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return False
    print(f"Unpacking Debian's {', '.join(packages)} into {prefix}", file=sys.stderr)
    prefix.mkdir(parents=True, exist_ok=True)
    return _succeeds("apt-get", "-qq", "download", *packages, cwd=prefix) and all(
        _succeeds("dpkg-deb", "--extract", str(archive), str(prefix)) for archive in prefix.glob("*.deb")
    )


def _succeeds(*command: str, cwd: Path | None = None) -> bool:
    done = subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, umask=0o022)
    if done.returncode:
        print(done.stdout, file=sys.stderr)
    return done.returncode == 0
