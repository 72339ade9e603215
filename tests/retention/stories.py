"""What the stories of retention share."""

from dataclasses import replace
from datetime import timedelta

from psycopg.types.json import Jsonb

from gmonk.database import connect
from gmonk.retention import handover, policy
from gmonk.reversal import engine
from gmonk.reversal.model import Mode, Request
from gmonk.settings import Settings

# Whatever could hold a value: all of the journal, as text.
TABLES = "select oid::regclass::text from pg_class where relnamespace = 'gmonk'::regnamespace and relkind = 'r'"
AGE_EVENTS = "update gmonk.event set at = at - %s * interval '1 day' where kind in ('ddl', 'definition', 'layout')"
AGE_PACKS = """
update gmonk.pack set earliest = earliest - %(by)s, latest = latest - %(by)s,
                      times = array(select unnest(times) - %(by)s)"""


def retain(world, **settings):
    world.write("update gmonk.config set settings['retention'] = settings['retention'] || %s", params=[Jsonb(settings)])


def age(world, days):
    """Make all that has happened so far this much older."""
    world.journal("select")
    for table, column in ("change", "committed_at"), ("action", "committed_at"), ("reversal", "started_at"):
        world.write(f"update gmonk.{table} set {column} = {column} - %s * interval '1 day'", params=[days])
    world.write(AGE_EVENTS, params=[days])
    world.write(AGE_PACKS, params={"by": timedelta(days=days)})


def prune(world, **options):
    with connect(world.dsn) as conn, handover.alone(conn, 10):
        return policy.prune(conn, **options)


def reverse(world, run, mode=Mode.APPLY, **flags):
    """In this process, which is quicker than the command."""
    world.journal("select")
    with connect(world.dsn) as conn:
        return engine.reverse_run(conn, world.dsn, Settings(), replace(Request("reverse-run", run, mode), **flags))


def statuses(world, *runs):
    return {run: " ".join(v.status for v in reverse(world, run, Mode.PREVIEW).verdicts) for run in runs}


def count(world, table):
    return world.journal(f"select count(*) from gmonk.{table}")[0][0]


def holders(world, word):
    """The journal's tables in which this text can be found."""
    tables = [name for (name,) in world.journal(TABLES)]
    each = " union all ".join(f"select '{name}' name, x::text held from {name} x" for name in tables)
    return {name for (name,) in world.query(f"select name from ({each}) t where strpos(held, %s) > 0", word)}
