import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests import node

ROOT = Path(__file__).parents[2]
CONFIG = """
import { registerCompensationExecutor } from "@gmonk/sdk";
registerCompensationExecutor("refund", () => ({ ok: true, detail: import.meta.resolve("@gmonk/sdk") }));
"""
CALL_THE_EXECUTOR = """
from gmonk import Call
from gmonk.effects.declarations import load_declarations
from gmonk.settings import Settings
print(load_declarations(Settings()).executors["refund"](Call("refund")).detail)
"""


def test_a_wheel_built_from_the_sdist_runs_the_demo_and_javascript_outside_the_checkout(tmp_path):
    def run(*command, cwd=tmp_path, **variables):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=cwd, env=env | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run(sys.executable, "-m", "hatchling", "build", "--target=sdist", f"--directory={tmp_path}", cwd=ROOT)
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
    run(*pip, "wheel", "--no-index", "--no-deps", "--no-build-isolation", *tmp_path.glob("*.tar.gz"))
    run(*pip, "--python", python, "install", "--no-index", "--no-deps", *tmp_path.glob("*.whl"))
    # The dependencies are borrowed. The checkout is not: a .pth file's folders have their own .pth files ignored.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import gmonk; print(gmonk.__file__)").startswith(str(packages))

    assert "every row is equal, and the charge was refunded once" in run(tmp_path / "venv/bin/gmonk", "demo")
    assert (packages / "gmonk/report/templates/report.css").exists()

    (tmp_path / "gmonk.config.mjs").write_text(CONFIG)
    sdk = run(python, "-c", CALL_THE_EXECUTOR, GMONK_CONFIG="gmonk.config.mjs", **node.environment())
    assert sdk.strip() == (packages / "gmonk/js/index.mjs").as_uri()
