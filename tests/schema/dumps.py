"""A database as pg_dump sees it, with its rows: what an undo has to give back."""

import re
import subprocess
from pathlib import Path

from gmonk.database import connect
from gmonk_demo.sandbox.programs import server_programs

ROLE = "DO $$ BEGIN CREATE ROLE {} LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;"
EVERYTHING = ROLE.format("shopkeeper") + Path(__file__).with_name("everything.sql").read_text()
TABLES = """
select c.oid::regclass::text, string_agg(quote_ident(attname), ', ' order by attname)
from pg_class c join pg_namespace n on n.oid = relnamespace join pg_attribute on attrelid = c.oid
where relkind in ('r', 'm') and relispopulated and nspname !~ '^(pg_|information_schema$|gmonk(_hooks)?$)'
  and attnum > 0 and not attisdropped group by c.oid"""
OUTLINE = """
with n as (select oid from pg_namespace where nspname !~ '^(pg_|information_schema$|gmonk(_hooks)?$)'),
     c as (select * from pg_class where relnamespace in (table n))
select concat_ws(' ', oid::regclass, relkind, relpersistence, relowner::regrole, relforcerowsecurity,
                 coalesce(relacl, acldefault('r', relowner)), pg_get_expr(relpartbound, oid), pg_get_indexdef(oid),
                 pg_get_viewdef(oid)) from c
union all select concat_ws(' ', attrelid::regclass, attname, format_type(atttypid, atttypmod), attnotnull, attidentity,
                           attgenerated, attcollation::regcollation, pg_get_expr(adbin, adrelid))
from c join pg_attribute on attrelid = c.oid left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
where attnum > 0 and not attisdropped and relkind not in ('i', 'I')
union all select concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid)) from pg_constraint
where connamespace in (table n)
union all select pg_get_triggerdef(oid) from pg_trigger
where not tgisinternal and tgname !~ '^gmonk_' and tgrelid in (select oid from c)
union all select concat_ws(' ', oid::regprocedure, prosecdef, proconfig) from pg_proc where pronamespace in (table n)
union all select oid::regtype::text from pg_type where typnamespace in (table n) and typelem = 0
union all select concat_ws(' ', enumtypid::regtype, enumlabel) from pg_enum
union all select concat_ws(' uses ', pg_describe_object(classid, objid, objsubid), refobjid::regoperator) from pg_depend
where refclassid = 'pg_operator'::regclass and deptype = 'n'
  and classid::regclass::text not in ('pg_amop', 'pg_operator') and not exists (
      select from pg_depend e where (e.classid, e.objid, e.deptype) = (pg_depend.classid, pg_depend.objid, 'e'))
union all select oid::regnamespace::text from n"""
NOT_THE_USERS = re.compile(r"gmonk|REPLICA IDENTITY FULL|^\\(un)?restrict")


def program(name, *args):
    return subprocess.run([server_programs() / name, *map(str, args)], capture_output=True, text=True, check=False)


def definitions(dsn):
    """The statements of a schema-only dump. A restored column comes last, so a table's lines are sorted."""
    dumped = program("pg_dump", "--schema-only", "--exclude-schema=gmonk", "--exclude-schema=gmonk_hooks", dsn)
    assert dumped.returncode == 0, dumped.stderr
    statements = set()
    for statement in re.sub(r"(?m)^--.*\n", "", dumped.stdout).strip().split("\n\n"):
        lines = [line.rstrip(",") for line in statement.strip().splitlines()]
        if not NOT_THE_USERS.search(statement.strip()):
            statements.add("\n".join(sorted(lines) if re.match(r"\s*CREATE (UNLOGGED )?TABLE", statement) else lines))
    return set(map(plain, statements))


def plain(text):
    """PostgreSQL writes IN over varchar one way when it first reads it, and another once it has read that."""
    return re.sub(r"[()]|::text(\[\])?", "", text) if "ARRAY[" in text else text


def rows(conn):
    return [
        f"{table} {row[0]}"
        for table, columns in conn.execute(TABLES).fetchall()
        for row in conn.execute(f"select row({columns})::text from only {table}")
    ]


def state(dsn):
    with connect(dsn) as conn:
        return sorted([*definitions(dsn), *rows(conn)])


def state_after_reset(dsn):
    """Once public has been made anew, pg_dump 14 spells out its default grant. The privileges are compared instead."""
    privileges = "select a::text from pg_namespace, aclexplode(nspacl) a where nspname = 'public' order by 1"
    with connect(dsn) as conn:
        granted = [text for (text,) in conn.execute(privileges)]
    return [line for line in state(dsn) if line != "GRANT ALL ON SCHEMA public TO PUBLIC;"] + granted


def outline(conn):
    """The rows and most of the schema, at a fraction of what pg_dump costs."""
    return sorted([*(plain(line) for (line,) in conn.execute(OUTLINE)), *rows(conn)])
