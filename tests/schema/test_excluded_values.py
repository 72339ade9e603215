"""Why a schema change cannot be undone is said without any value that the settings exclude."""

from gmonk.reversal.model import Mode
from gmonk.settings import Exclude, Settings
from tests.schema.stories import Stage

SETUP = """
create table codes(code text primary key);
create function vet(code text) returns bool language plpgsql immutable
    as 'begin raise check_violation using message = code; end';
create table people(id int primary key, code text, name text);
create table vault(id int primary key, code text);
create table plain(id int primary key, code text)"""
SETTINGS = Settings(exclude=Exclude(tables=["public.vault"], columns=["public.people.code"]))
RULES = [
    "unique (code)",
    "exclude (code with =)",
    "foreign key (code) references codes",
    "check (code = '')",
    "check (code::int > 0)",
    "check (vet(code))",
]


def test_an_excluded_columns_first_value_is_not_kept(world):
    world.start(
        "create table people(id int primary key); create table vault(id int); insert into people values (1)", SETTINGS
    )
    world.write("truncate people", "r1")
    world.write("alter table people add code text default 'PRIVATE'; alter table vault add code text default 'PRIVATE'")
    assert world.query("table gmonk.added_column") == []
    assert world.gmonk("reverse-run", "r1").statuses == ["ready"]
    assert world.query("table people") == [(1, "PRIVATE")]


def test_no_reason_quotes_an_excluded_value(world):
    world.start(SETUP, SETTINGS)
    cases = [("people", rule) for rule in RULES] + [("vault", RULES[2]), ("plain", "unique (code)")]
    with Stage(world) as stage:
        for number, (table, rule) in enumerate(cases):
            value = "public" if table == "plain" else "PRIVATE"
            stage.write(f"delete from {table}")
            stage.write(f"alter table {table} add constraint rule {rule}")
            stage.write(f"alter table {table} drop constraint rule", run=f"r{number}")
            stage.write(f"insert into {table} (id, code) values (1, '{value}'), (2, '{value}')")
            for mode in Mode.PREVIEW, Mode.APPLY:
                statuses, reasons, _, _ = stage.reverse(f"r{number}", mode)
                assert "PRIVATE" not in reasons
            assert statuses == ["blocked"] and f"rule on public.{table}" in reasons
    assert "(code)=(public)" in reasons
    assert world.query("select count(*) from gmonk.audit_log a where strpos(a::text, 'PRIVATE') > 0") == [(0,)]
