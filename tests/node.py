"""Node.js and the npm packages that the JavaScript tests need, installed on first use.

`python -m tests.node` lints the JavaScript.
"""

import os
import subprocess
import sys
from pathlib import Path

from gmonk_demo.sandbox import packages
from tests.tools import tool

SDK = Path(__file__).parents[1] / "js"
TESTS = SDK / "test"


def environment():
    """It finds Node, and keeps npm and Prisma from asking their makers for news."""
    return {
        "PATH": os.pathsep.join([str(tool("node").parent), *os.get_exec_path()]),
        "CHECKPOINT_DISABLE": "1",
        "PRISMA_HIDE_UPDATE_MESSAGE": "1",
        "npm_config_update_notifier": "false",
        "npm_config_audit": "false",
        "npm_config_fund": "false",
    }


def run(*command, cwd, **variables):
    """The standard output of a command that has to succeed."""
    env = os.environ | environment() | variables
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(package):
    """The node_modules of js/ or js/test/, as its lock file has it."""
    wanted, stamp = (package / "package-lock.json").read_text(), package / "node_modules/.installed"
    tool("node")  # before the lock, which installing Node takes too
    with packages.install_lock():
        if not stamp.exists() or stamp.read_text() != wanted:
            run("npm", "ci", cwd=package)
            stamp.write_text(wanted)
    return stamp.parent


if __name__ == "__main__":
    installed(SDK)
    sys.exit(subprocess.run(["npm", "run", "--silent", "lint"], cwd=SDK, env=os.environ | environment()).returncode)
