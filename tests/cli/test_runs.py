def test_runs_are_filtered_and_limited(world):
    world.start("""
        create table t(id int primary key, n int); insert into t values (1, 100);
        create table p(id int primary key) partition by range (id);
        create table p1 partition of p for values from (0) to (10);
        create table emptied(id int); insert into emptied values (1)""")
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

    listing = world.cli("runs", "--table", "p").stdout.splitlines()[1].split()
    assert listing[:2] + listing[-3:] == ["new", "applied", "1", "2", "postgres"]
    assert "There are more" in world.cli("runs", "--limit", "1").stdout
    unknown = world.cli("runs", "--table", "nope")
    assert unknown.code == 1 and "public.p1" in unknown.stderr
    assert world.cli("runs", "--since", "soon").code == 2
