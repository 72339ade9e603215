import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_a_wheel_built_from_the_sdist_runs_the_demo_outside_the_checkout(tmp_path):
    def run(*command, cwd=tmp_path):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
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
