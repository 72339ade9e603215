import asyncio
import subprocess
import sys

import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

import gmonk
from tests.sdk.witness import seen, url


class Base(orm.DeclarativeBase):
    pass


class Seen(Base):
    __tablename__ = "seen"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    n: orm.Mapped[int]


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "SERIALIZABLE", "AUTOCOMMIT"])
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_sqlalchemy(dsn, driver, isolation):
    engine = sa.create_engine(url(dsn, f"postgresql+{driver}"), isolation_level=isolation, pool_pre_ping=True)
    engine.connect().close()
    gmonk.attach(engine)
    with gmonk.run("r1"), orm.Session(engine) as session, session.begin():
        session.add_all([Seen(n=1), Seen(n=2)])
    with orm.Session(engine) as session, session.begin():
        session.add(Seen(n=3))
    engine.dispose()
    assert seen(dsn) == {1: "r1", 2: "r1", 3: None}


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_sqlalchemy_with_asyncio(dsn, driver):
    async def main():
        async def write(n):
            async with AsyncSession(engine) as session, session.begin():
                session.add(Seen(n=n))

        async def agent(n):
            async with gmonk.run(f"r{n}"):
                await write(n)

        engine = gmonk.attach(create_async_engine(url(dsn, f"postgresql+{driver}"), pool_size=2, max_overflow=0))
        await asyncio.gather(*(agent(n) if n % 2 else write(n) for n in range(12)))
        await engine.dispose()

    asyncio.run(main())
    assert seen(dsn) == {n: f"r{n}" if n % 2 else None for n in range(12)}


# In a process of its own, since Django's settings are global.
DJANGO = """
import asyncio, sys, django, gmonk
from django.conf import settings
from django.db import IntegrityError, models, transaction
from psycopg.conninfo import conninfo_to_dict

dsn = conninfo_to_dict(sys.argv[1])
database = {"ENGINE": "django.db.backends.postgresql", "NAME": dsn.pop("dbname"), "OPTIONS": dsn}
settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["gmonk.sdk.django"])
django.setup()
if sys.argv[2] == "psycopg2":  # Django takes psycopg 3 whenever it can import it
    hidden = {name: sys.modules[name] for name in sys.modules if name.partition(".")[0] == "psycopg"}
    sys.modules.update(dict.fromkeys(hidden))
    import django.db.backends.postgresql.base
    sys.modules.update(hidden)
assert django.db.connection.Database.__name__ == sys.argv[2]

class Seen(models.Model):
    n = models.IntegerField()
    class Meta:
        app_label, db_table = "shop", "seen"

Seen.objects.create(n=1)
with gmonk.run("r1"):
    Seen.objects.create(n=2)
    Seen.objects.bulk_create([Seen(n=3), Seen(n=4)])
    assert Seen.objects.filter(n__gt=2).update(n=models.F("n") + 10) == 2
    assert sorted(row.n for row in Seen.objects.iterator()) == [1, 2, 13, 14]
    asyncio.run(Seen.objects.acreate(n=5))
with transaction.atomic():
    Seen.objects.create(n=6)
    with gmonk.run("r2"):
        try:
            with transaction.atomic():
                Seen.objects.create(n=6)
        except IntegrityError:
            Seen.objects.create(n=7)
Seen.objects.create(n=8)
"""


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_django(dsn, driver):
    subprocess.run([sys.executable, "-c", DJANGO, dsn, driver], check=True)
    assert seen(dsn) == {1: None, 2: "r1", 13: "r1", 14: "r1", 5: "r1", 6: None, 7: "r2", 8: None}


def test_what_cannot_be_attached_is_refused():
    with pytest.raises(gmonk.GmonkError, match="uses pysqlite"):
        gmonk.attach(sa.create_engine("sqlite://"))
    with pytest.raises(gmonk.GmonkError, match=r"cannot attach a builtins\.str"):
        gmonk.attach("postgresql://")


@pytest.mark.parametrize("run_id", ["", "x" * 201, 7])
def test_a_bad_run_id_is_refused(run_id):
    with pytest.raises(gmonk.GmonkError, match="1 to 200 characters"):
        gmonk.run(run_id)


def test_importing_gmonk_loads_nothing_heavy():
    heavy = {"pglast", "networkx", "typer", "rich", "pydantic", "yaml", "asyncio", "sqlalchemy", "django", "asyncpg"}
    loaded = subprocess.check_output([sys.executable, "-c", "import gmonk, sys; print(*sys.modules)"], text=True)
    assert heavy & set(loaded.split()) == set()
