"""The generated halves of the reference pages, made from the commands' help and the database's comments."""

import inspect

from typer.main import get_command

from gmonk.cli.main import app

MARK = "<!-- generated -->\n"
COMMON = {"--dsn", "--settings", "--json"}

FUNCTIONS = """
select proname, pg_get_function_arguments(p.oid), pg_get_function_result(p.oid), description
from pg_proc p join pg_description d on (d.classoid, d.objoid) = ('pg_proc'::regclass, p.oid)
where pronamespace = 'gmonk'::regnamespace order by 1, 2"""
VIEWS = """
select relname, obj_description(c.oid, 'pg_class'),
       array(select array[attname::text, format_type(atttypid, null), col_description(c.oid, attnum)]
             from pg_attribute where attrelid = c.oid and attnum > 0 order by attnum)
from pg_class c where relnamespace = 'gmonk'::regnamespace and relkind = 'v'
and relname not in ('lent_rows', 'definition_parts', 'foreign_key') order by 1"""


def commands(group=None, prefix="gmonk"):
    """Each command, by what a person types."""
    for name, command in (group or get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def _table(header, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def _parameter(param):
    if param.param_type_name == "argument":
        name = (param.metavar or param.name.upper()).strip("[].") + ("..." if param.nargs == -1 else "")
        return f"`{name}`" if param.required else f"`[{name}]`", param.help
    value = "" if param.is_flag else f" {param.metavar or param.opts[0].rpartition('-')[2].upper()}"
    default = "" if param.is_flag or param.default in (None, "") else f" Default: {param.default}."
    repeats = " Repeatable." if param.multiple and "repeat" not in param.help else ""
    return f"`{param.opts[0]}{value}`", param.help + default + repeats


def cli_reference():
    for name, command in commands():
        about, _, example = inspect.cleandoc(command.help).partition("Example: ")
        yield from (f"### {name}", about.strip(), f"```sh\n{example.strip()}\n```")
        if own := [_parameter(param) for param in command.params if param.opts[0] not in COMMON]:
            yield _table(("Takes", "Meaning"), own)


def sql_reference(world):
    yield "## Functions"
    rows = [(f"`gmonk.{name}({args})`", f"`{result}`", about) for name, args, result, about in world.query(FUNCTIONS)]
    yield _table(("Function", "Returns", "Meaning"), rows)
    yield "## Views"
    for name, about, columns in world.query(VIEWS):
        assert about and all(comment for _, _, comment in columns), f"gmonk.{name} lacks a comment"
        rows = [
            (f"`{column}`", kind.replace("timestamp with time zone", "timestamptz"), c) for column, kind, c in columns
        ]
        yield from (f"### gmonk.{name}", about, _table(("Column", "Type", "Meaning"), rows))
