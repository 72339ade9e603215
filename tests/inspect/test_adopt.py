from concurrent.futures import ThreadPoolExecutor

from psycopg.conninfo import make_conninfo

from gmonk.settings import SchemaChanges, Settings
from tests.graph.stories import play
from tests.support import SIMPLE

TWO = SIMPLE + "create table u(id int primary key); insert into u values (1);"


def now(world):
    return world.query("select clock_timestamp()")[0][0].isoformat()


def test_an_operator_finds_a_mistake_adopts_it_and_undoes_it_around_later_writes(world):
    world.start(TWO)
    role = f"operator_{world.query('select current_database()')[0][0]}"
    world.write(f"create role {role} login in role gmonk_operator")
    world.env["GMONK_DSN"] = make_conninfo(world.dsn, user=role)
    world.write("insert into u values (2)")
    world.write("update t set n = n + 5; delete from u where id = 1")
    world.write("update t set n = n + 1 where id = 1")
    world.write("update t set note = 'mine'", "r1")

    listed = world.gmonk("untagged").json["transactions"]
    assert [transaction["rows"] for transaction in listed] == [4, 1, 1]
    assert listed[0]["tables"][0] == {"table": "public.t", "inserted": 0, "updated": 3, "deleted": 0}
    xid = listed[0]["xid"]
    assert "public.t 3 updated; public.u 1 deleted" in world.cli("adopt", "oops", "--xid", xid, "--dry-run").stdout
    assert world.query("select run_id from gmonk.runs") == [("r1",)]

    with ThreadPoolExecutor() as pool:
        rivals = list(pool.map(lambda _: world.gmonk("adopt", "oops", "--xid", xid, "--since", "15m"), range(2)))
    assert sorted(rival.code for rival in rivals) == [0, 1]
    assert world.query("select distinct ops from gmonk.changes where run_id = 'oops' and kind = 'update'") == [
        ({"n": "additive"},)
    ]
    assert world.gmonk("deps", "oops", 1).json["in_the_way"] == []
    undone = world.gmonk("reverse-run", "oops").json
    assert [(a["status"], a["ops"]) for a in undone["actions"]] == [("ready", ["additive", "delete"])]
    assert world.snapshot() == {
        "public.t": ["(1,101,mine)", "(2,200,mine)", "(3,300,mine)"],
        "public.u": ["(1)", "(2)"],
    }

    joining = world.cli("adopt", undone["reversal"], "--table", "u")
    assert joining.code == 1 and "reversal" in joining.stderr
    assert world.cli("adopt", "oops").code == 2
    assert "public.t, public.u" in world.cli("adopt", "oops", "--table", "nope").stderr
    audit = world.query("select role, outcome from gmonk.audit_log where command = 'adopt' order by id")
    assert audit == [(role, "adopted"), (role, "refused"), (role, "refused")]


def test_neighbouring_and_half_tagged_transactions_become_actions_of_an_existing_run(world):
    world.start(TWO)
    play(world, "r1", ["insert into u values (5)", "!delete from t where id = 1", "!delete from t where id = 2"])
    world.write(
        "insert into t values (7); set local gmonk.run_id = r2; insert into u values (7);"
        "set local gmonk.run_id = ''; insert into t values (8)"
    )
    adopted = world.gmonk("adopt", "r1", "--table", "t").json["actions"]
    assert [(action["seq"], action["rows"]) for action in adopted] == [(2, 1), (3, 1), (4, 1), (5, 1)]
    world.write("update t set n = 0 where id = 7", "r1")
    assert world.gmonk("excise", "r1", 2, 4).applied == ["r1:2", "r1:4", "r1:6"]
    assert world.gmonk("reverse-run", "r1").applied == ["r1:1", "r1:3", "r1:5"]
    assert world.snapshot() == world.initial | {"public.u": ["(1)", "(7)"]}


def test_what_left_no_images_is_blocked_and_what_is_pruned_is_refused(world):
    off = Settings(schema_changes=SchemaChanges(save_untagged_mb=0))
    world.start(TWO + "create table v(id int); create table w(id int)", off)
    world.write("update t set n = 0 where id = 3")
    start = now(world)
    steps = [
        "!truncate u",
        "!delete from t where id = 1; truncate v",
        "!drop table w; insert into u values (2)",
        "!alter table v add n int; insert into u values (3)",
        "alter table v add m int",
        "!delete from t where id = 2",
    ]
    play(world, "r1", steps)
    assert "public.w dropped" in world.cli("untagged", "--limit", 3).stdout
    assert [a["rows"] for a in world.gmonk("adopt", "x", "--table", "v", "--dry-run").json["actions"]] == [1, 1]
    assert "3 actions blocked" in world.cli("adopt", "oops", "--since", start).stdout
    undone = world.gmonk("reverse-run", "oops")
    assert undone.statuses == ["blocked"] * 5 and "built on" in undone.reasons and undone.code == 3
    assert world.gmonk("reverse-run", "oops", "--seq", 5).applied == ["oops:5"]
    assert "save_untagged_mb is 0. The statement: TRUNCATE public.u" in undone.reasons

    world.write("""update gmonk.config set settings = jsonb_set(settings, '{retention}', '{"untagged_hours": 0}')""")
    assert world.gmonk("prune").json["changes"] == 1
    world.write("update t set n = 1 where id = 3")
    refused = world.cli("adopt", "late", "--table", "t")
    assert refused.code == 1 and "pruned" in refused.stderr
    assert len(world.gmonk("adopt", "late", "--table", "t", *refused.stderr.split()[-2:]).json["actions"]) == 1


def test_a_transaction_lists_its_tables_by_size_and_then_by_name(world):
    world.start("".join(f"create table {name}(id int primary key);" for name in "dbeac"))
    world.write("".join(f"insert into {name} values (1);" for name in "cadbe") + "insert into e values (2)")
    (transaction,) = world.gmonk("untagged").json["transactions"]
    assert [entry["table"] for entry in transaction["tables"]] == [f"public.{name}" for name in "eabcd"]
