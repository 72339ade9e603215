def test_runs_are_filtered_and_limited(world):
    world.start("""
        create table t(id int primary key, n int); insert into t values (1, 100);
        create table p(id int primary key) partition by range (id);
        create table p1 partition of p for values from (0) to (10);
        create table emptied(id int); insert into emptied values (1), (2), (3)""")
    assert "No run has been recorded" in world.cli("runs").stdout
    world.write("update t set n = n + 1", "old")
    ((between,),) = world.query("select clock_timestamp()::text")
    world.write("insert into p values (1), (2)", "new")
    world.write("truncate emptied", "last")

    def found(*filters):
        return [run["run"] for run in world.gmonk("runs", *filters).json["runs"]]

    assert found() == ["last", "new", "old"]
    assert found("--since", between) == ["last", "new"]
    assert found("--until", between, "--since", "15m") == ["old"]
    assert (found("--table", "p"), found("--table", "public.t"), found("--table", "emptied")) == (
        ["new"],
        ["old"],
        ["last"],
    )
    assert (found("--role", "postgres", "--limit", "1"), found("--role", "other")) == (["last"], [])
    world.gmonk("reverse-run", "old")
    assert found("--state", "undone") == ["old"]
    assert found("--sort", "size", "--limit", "2") == ["last", "new"]
    assert world.cli("runs", "--sort", "size").stdout.splitlines()[1].split()[-4:] == ["1", "3", "3", "postgres"]

    listing = world.cli("runs", "--table", "p").stdout.splitlines()[1].split()
    assert listing[:2] + listing[-3:] == ["new", "applied", "1", "2", "postgres"]
    assert "There are more" in world.cli("runs", "--limit", "1").stdout
    unknown = world.cli("runs", "--table", "nope")
    assert unknown.code == 1 and "public.p1" in unknown.stderr
    assert world.cli("runs", "--since", "soon").code == 2


def test_history_leads_from_a_row_to_its_run(world):
    world.start()
    world.write("update t set n = n + 1 where id = 1", "r1")
    world.write("update t set id = 7, note = E'two\\nlines' where id = 1")
    world.write("truncate t", "the wipe")

    found = world.gmonk("history", "T", "--key", "id=07").json
    assert [(c["run"], c["seq"], c["after"]["id"]) for c in found["changes"]] == [("r1", 1, "1"), (None, None, "7")]
    assert [(r["run"], r["rows"]) for r in found["removals"]] == [("the wipe", 3)]
    assert "truncated" in found["incomplete"][0]

    text = world.cli("history", "t", "--key", "id=7", "--limit", 1).stdout
    assert "holds 2 changes" in text and "untagged (xid" in text and "a -> two\\nlines" in text and "r1" not in text
    assert text.endswith("gmonk show 'the wipe' 1\n")
    assert "named by: id" in world.cli("history", "t", "--key", "n=1").stderr
    assert world.cli("history", "t").code == 2
