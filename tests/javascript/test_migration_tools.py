"""The real drizzle-kit and Prisma, run by an agent, with their URL only in .env."""

import re
import shlex

import pytest

from tests import node
from tests.javascript.project import link_packages, tcp_url, write_files
from tests.schema.dumps import state_after_reset

DRIZZLE_TABLES = """
create type tier as enum ('basic', 'gold');
create table users(id serial primary key, email text not null constraint users_email_unique unique,
                   tier tier default 'basic', note text);
create table posts(id serial primary key, author int constraint posts_author_users_id_fk references users, title text);
create index posts_by_title on posts (title);
insert into users (email, tier, note) values ('ada@example.org', 'gold', 'pays late'), ('ben@example.org', 'basic', '');
insert into posts (author, title) values (1, 'Hello'), (2, 'Again');
"""
DRIZZLE = {
    "drizzle.config.mjs": """
        import { defineConfig } from "drizzle-kit";
        export default defineConfig({
          dialect: "postgresql",
          schema: "./schema.js",
          schemaFilter: ["public"],
          dbCredentials: { url: process.env.DATABASE_URL },
        });
    """,
    "schema.js": """
        import { pgTable, serial, text } from "drizzle-orm/pg-core";
        export const users = pgTable("users", { id: serial().primaryKey(), email: text().notNull().unique() });
    """,
}
PRISMA = {
    "prisma/schema.prisma": """
        datasource db {
          provider = "postgresql"
          url      = env("DATABASE_URL")
        }
    """,
    "prisma/migrations/migration_lock.toml": 'provider = "postgresql"\n',
    "prisma/migrations/1_init/migration.sql": """
        CREATE TYPE "Tier" AS ENUM ('basic', 'gold');
        CREATE TABLE "User" ("id" SERIAL NOT NULL, "email" TEXT NOT NULL, "tier" "Tier" NOT NULL DEFAULT 'basic',
                             CONSTRAINT "User_pkey" PRIMARY KEY ("id"));
        CREATE TABLE "Post" ("id" SERIAL NOT NULL, "authorId" INTEGER NOT NULL,
                             "createdAt" TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP,
                             CONSTRAINT "Post_pkey" PRIMARY KEY ("id"));
        CREATE UNIQUE INDEX "User_email_key" ON "User"("email");
        ALTER TABLE "Post" ADD CONSTRAINT "Post_authorId_fkey" FOREIGN KEY ("authorId") REFERENCES "User"("id")
            ON DELETE RESTRICT ON UPDATE CASCADE;
    """,
}
PRISMA_ROWS = """
insert into "User" (email, tier) values ('ada@example.org', 'gold'), ('ben@example.org', 'basic');
insert into "Post" ("authorId") values (1), (2)
"""
BOTH_WAYS = pytest.mark.parametrize("env_file", [True, False], ids=["with --env-file", "by adopt"])


@pytest.fixture
def project(world, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    write_files(world.folder, {".env": f'DATABASE_URL="{tcp_url(world.dsn)}"\n'})
    world.env |= node.environment()
    return world


def destroy(world, command, env_file):
    """Returns what the tool printed. Without --env-file, the run is made with the command that the summary gives."""
    done = world.cli("exec", "--run", "r1", *["--env-file", ".env"] * env_file, "--", *command.split())
    assert done.code == 0, done.stdout + done.stderr
    suggested = re.search(r"gmonk (adopt .*)", done.stderr)
    assert bool(suggested) != env_file, done.stderr
    if suggested:
        adopted = world.cli(*(word for word in shlex.split(suggested[1]) if word != "--dry-run"))
        assert adopted.code == 0, adopted.stderr
    return done.stdout


def assert_undone(world, before):
    answer = world.gmonk("reverse-run", "r1")
    assert set(answer.statuses) == {"ready"} and answer.code == 0, answer.reasons
    assert state_after_reset(world.dsn) == before


@BOTH_WAYS
def test_drizzle_kit_push(project, env_file):
    write_files(project.folder, DRIZZLE)
    link_packages(project.folder, without=["pg"])  # which drizzle-kit would prefer
    project.start(DRIZZLE_TABLES)
    before = state_after_reset(project.dsn)
    drizzle_kit = "node --preserve-symlinks --preserve-symlinks-main node_modules/drizzle-kit/bin.cjs"
    printed = destroy(project, f"{drizzle_kit} push --force --config drizzle.config.mjs", env_file)
    assert "Using 'postgres' driver" in printed
    assert project.snapshot() == {"public.users": ["(1,ada@example.org)", "(2,ben@example.org)"]}, printed
    assert_undone(project, before)


@BOTH_WAYS
def test_prisma_migrate_reset(project, env_file):
    write_files(project.folder, PRISMA | {"prisma.config.mjs": (node.TESTS / "prisma.config.mjs").read_text()})
    # pg would take the tag from PGOPTIONS. With options of its own in the URL it does not, like Prisma's native engine.
    write_files(project.folder, {".env": f"DATABASE_URL={tcp_url(project.dsn)}?options=-c%20search_path%3Dpublic\n"})
    link_packages(project.folder)
    project.start("select")
    prisma = "node node_modules/.bin/prisma migrate"
    node.run(*prisma.split(), "deploy", cwd=project.folder)
    project.write(PRISMA_ROWS)
    before = state_after_reset(project.dsn)
    printed = destroy(project, f"{prisma} reset --force --skip-generate", env_file)
    assert project.query('select count(*) from "User"') == [(0,)], printed
    assert_undone(project, before)
    project.write("""insert into "User" (email) values ('cy@example.org')""")  # the sequence is back too
