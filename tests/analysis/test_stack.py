import pytest

from gmonk.analysis import Caller
from gmonk.capture import stack

UPDATE = 'update "t"\nset n = 1'


@pytest.mark.parametrize(
    "frames",
    [
        f'SQL statement "{UPDATE}"\nPL/pgSQL function s."F"(integer) line 3 at SQL statement\n'
        'SQL function "g" statement 2',
        f'SQL-Anweisung »{UPDATE}«\nPL/pgSQL-Funktion s."F"(integer) Zeile 3 bei SQL-Anweisung\n'
        'SQL-Funktion »g« Anweisung 2',
        f'instruction SQL « {UPDATE} »\nfonction PL/pgSQL s."F"(integer), ligne 3 à instruction SQL\n'
        'fonction SQL « g », instruction 2',
    ],
)  # fmt: skip
def test_a_stack_is_read_in_the_servers_language(frames):
    assert stack.read(f"the marker's own frame\n{frames}")[:2] == (UPDATE, [Caller("s", "F"), Caller(None, "g", 2)])


def test_the_calling_statements_are_kept_once_and_without_their_values():
    assert stack.distinct_statements("select f('secret'); select f('other');do 'x'") == "select f($1);\ndo 'x'"
