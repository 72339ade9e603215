from gmonk.retention.untagged_ddl import last_to_go
from tests.retention.stories import count, holders, prune, retain

TABLES = ";".join(
    f"create table {name}(id int primary key, v text); "
    f"insert into {name} select g, '{name}-' || g || '-' || md5(g::text) from generate_series(1, 1000) g"
    for name in ("first", "second", "third")
)


def test_copies_count_as_untagged_history_and_go_oldest_first_unless_adopted(world):
    world.start(TABLES)
    for statement in "drop table first", "truncate second", "alter table third drop v":
        world.write(statement)
    assert 250_000 < prune(world).size_bytes < 500_000
    world.gmonk("adopt", "kept", "--table", "first")
    retain(world, max_size_mb=0.15)
    assert 80_000 < prune(world).size_bytes < 150_000
    assert [bool(holders(world, f"{name}-7-")) for name in ("first", "second", "third")] == [True, False, True]
    assert "1 action blocked" in world.cli("adopt", "late", "--table", "second").stdout
    late = world.gmonk("reverse-run", "late")
    assert late.statuses == ["blocked"] and "pruned" in late.reasons

    assert world.gmonk("erase", "third", "--key", "id=7", "--yes").code == 0
    assert not holders(world, "third-7-") and holders(world, "third-8-")
    retain(world, untagged_hours=0)
    assert prune(world).size_bytes < 1000 and count(world, "saved_row") == 1000
    assert world.gmonk("reverse-run", "kept").statuses == ["ready"]
    assert world.snapshot()["public.first"] == world.initial["public.first"]


def test_older_row_changes_go_before_a_copy_does():
    saved = [(100, 5000), (900, 5000)]
    assert [last_to_go(saved, excess, 10, 0) for excess in (1000, 1001, 14_000, 14_001)] == [0, 100, 100, 900]
