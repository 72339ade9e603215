"""Login roles with no more than a story gives them. Roles belong to the whole server, so each has a name of its own."""

import secrets

from psycopg.conninfo import make_conninfo


def new_role(world, name, options=""):
    role = f"{name}_{secrets.token_hex(4)}"
    world.write(f"create role {role} login {options}")
    return role


def dsn_of(world, role):
    return make_conninfo(world.dsn, user=role)


def become(world, role):
    """Commands, and a daemon started from now on, log in as this role."""
    world.env["GMONK_DSN"] = dsn_of(world, role)
