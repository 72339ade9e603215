import re

from tests.cli.terminal import on_terminal

COLOUR = re.compile(r"\x1b\[(\d+;)*[349]\d")
STYLE = re.compile(r"\x1b\[[\d;]*m")
HEAVY = {"rich", "jinja2", "networkx", "yaml", "structlog", "prometheus_client", "pglast"}


def test_a_plan_fits_a_terminal_and_is_plain_in_a_pipe(world):
    world.start()
    world.write("select gmonk.step(repeat('[red]long ', 30)); update t set n = n + 5 where id = 1", "it's")
    world.write("update t set note = 'agent' where id = 2", "it's")
    world.write("update t set note = %s where id = 2", params=["\x1b[2J山田"])

    screen = on_terminal(world, "reverse-plan", "it's")
    assert COLOUR.search(screen) and "\x1b[2J" not in screen and "[red]long" in screen
    assert max(map(len, STYLE.sub("", screen).splitlines())) <= 80
    assert not COLOUR.search(on_terminal(world, "reverse-plan", "it's", NO_COLOR="1"))

    world.env["PYTHONIOENCODING"] = "ascii"
    piped = world.cli("reverse-run", "it's", "--dry-run", "--force").stdout
    assert "\x1b" not in piped and "n  105 -> 100" in piped and r"note  \x1b[2J\u5c71\u7530 -> b" in piped
    assert """  gmonk reverse-run 'it'"'"'s'\n""" in world.cli("reverse-plan", "it's").stdout


def test_a_plain_undo_loads_no_heavy_library(world):
    world.start()
    world.write("update t set n = n + 5 where id = 1", "r")
    world.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = world.cli("reverse-run", "r")
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "Undid 1 action" in done.stdout and "psycopg" in loaded and loaded & HEAVY == set()
