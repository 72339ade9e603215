"""Real Alembic and Django migrations: forwards as the application, destructively as an agent."""

import os
import subprocess
import sys

from psycopg.conninfo import conninfo_to_dict

from tests.schema.dumps import state

ALEMBIC_ENV = """
import os, psycopg, sqlalchemy
from alembic import context
engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(os.environ["GMONK_DSN"]))
with engine.begin() as conn:
    context.configure(connection=conn)
    context.run_migrations()
"""
FIRST = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "1", None
def upgrade():
    op.create_table("user", sa.Column("id", sa.Integer, primary_key=True),
                    sa.Column("email", sa.String(40), index=True),
                    sa.Column("tier", sa.Enum("basic", "gold", name="tier")), sa.Column("spent", sa.Numeric(8, 2)))
    op.create_table("Post", sa.Column("id", sa.Integer, sa.Identity(), primary_key=True),
                    sa.Column("author", sa.Integer, sa.ForeignKey("user.id"), nullable=False))
"""
SECOND = """
import sqlalchemy as sa
from alembic import op
revision, down_revision = "2", "1"
def upgrade():
    op.drop_index("ix_user_email")
    op.drop_column("user", "email")
    op.alter_column("user", "spent", type_=sa.Integer, nullable=False, server_default="0", new_column_name="total")
    op.alter_column("user", "tier", type_=sa.Text, postgresql_using="tier::text")
    op.execute("DROP TYPE tier")
    op.execute('UPDATE "user" SET total = total * 2')
    op.drop_constraint("Post_author_fkey", "Post")
    op.drop_table("Post")
    op.rename_table("user", "account")
"""
DJANGO_SETTINGS = """
SECRET_KEY = "test"
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
DATABASES = {{"default": {{"ENGINE": "django.db.backends.postgresql", "NAME": {name!r}, "OPTIONS": {options!r}}}}}
"""


def tool(world, *args, run=None):
    tag = {"PGOPTIONS": f"-c gmonk.run_id={run}"} if run else {}
    environment = os.environ | world.env | tag
    done = subprocess.run(
        [sys.executable, "-m", *args], cwd=world.folder, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def assert_undone(world, run, before):
    assert state(world.dsn) != before
    answer = world.gmonk("reverse-run", run)
    assert set(answer.statuses) == {"ready"}, answer.reasons
    assert state(world.dsn) == before


def test_alembic(world):
    world.start("select")
    (world.folder / "versions").mkdir()
    for name, text in {
        "alembic.ini": "[alembic]\nscript_location = .",
        "env.py": ALEMBIC_ENV,
        "versions/1.py": FIRST,
        "versions/2.py": SECOND,
    }.items():
        (world.folder / name).write_text(text)
    tool(world, "alembic", "upgrade", "1")
    world.write("""insert into "user" values (1, 'a', 'gold', 10.55); insert into "Post" (author) values (1)""")
    before = state(world.dsn)
    tool(world, "alembic", "upgrade", "2", run="r1")
    assert_undone(world, "r1", before)


def test_django(world):
    world.start("select")
    options = conninfo_to_dict(world.dsn)
    (world.folder / "site_settings.py").write_text(DJANGO_SETTINGS.format(name=options.pop("dbname"), options=options))
    django = ("django", "migrate", "--settings=site_settings")
    tool(world, *django)
    world.write(
        "insert into auth_user values (1, 'x', null, true, 'ada', 'Ada', 'L', 'a@example.org', true, true, now());"
        "update auth_user set last_login = now(); insert into auth_user_user_permissions values (1, 1, 1)"
    )
    before = state(world.dsn)
    tool(world, *django, "contenttypes", "zero", run="r1")
    assert_undone(world, "r1", before)
