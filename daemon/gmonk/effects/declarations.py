"""Gather the declarations of the compensation file, of GMONK_CONFIG and of the settings."""

import os
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from gmonk.effects import javascript_config, registry
from gmonk.effects.compensation_file import read_compensations
from gmonk.effects.executors import CommandExecutor, stdout_to_stderr
from gmonk.effects.registry import Declarations
from gmonk.errors import GmonkError
from gmonk.settings import Settings

DEFAULT_FILE = Path("gmonk.compensations.json")


def load_declarations(settings: Settings) -> Declarations:
    """Where two sources name one tool, code wins."""
    config = os.environ.get("GMONK_CONFIG")
    in_code = _load_config(Path(config).absolute()) if config else registry.registered
    commands = {tool: CommandExecutor(tuple(spec.command), spec.timeout) for tool, spec in settings.executors.items()}
    return Declarations({**declared_in_file(), **in_code.compensations}, {**commands, **in_code.executors})


def declared_in_file() -> dict[str, registry.Compensation]:
    if named := os.environ.get("GMONK_COMPENSATION_FILE"):
        return read_compensations(Path(named))
    return read_compensations(DEFAULT_FILE) if DEFAULT_FILE.exists() else {}


@cache
def _load_config(path: Path) -> Declarations:
    if not path.is_file():
        raise GmonkError(f"GMONK_CONFIG names {path}, which is not a file. Correct or unset it.")
    if path.suffix in javascript_config.SUFFIXES:
        return javascript_config.JavaScriptConfig(path).load()
    _run_python(path)
    return registry.registered


def _run_python(path: Path) -> None:
    # Like a script, it may import its neighbours. Last, so that they cannot shadow gmonk's own imports.
    sys.path.append(str(path.parent))
    # Kept in sys.modules, where dataclasses and pickle look up the module of what it defines.
    module = sys.modules["gmonk_config"] = ModuleType("gmonk_config")
    module.__file__ = str(path)
    try:
        with stdout_to_stderr():
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        finding = error if isinstance(error, GmonkError) else f"{type(error).__name__}: {error}"
        raise GmonkError(f"GMONK_CONFIG failed at {where}: {finding}") from error
