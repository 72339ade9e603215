import gmonk
from tests.cli.terminal import on_terminal


def test_it_shows_statements_rows_effects_and_schema_changes(world):
    world.start()
    with gmonk.attach(world.connect()) as conn, gmonk.run("r"), gmonk.step("it's; a \\ step"):
        conn.execute("update t set n = n + 5, note = null where id = 1")
    world.write("""select gmonk.record_effect('mail.send', '{"to": "ann"}', '{"id": 7}')""", "r")
    world.write("delete from t where id = 2; alter table t add column extra int", "r")

    first, effect, last = world.gmonk("show", "r").json["actions"]
    assert first["statements"] == ["update t set n = n + 5, note = null where id = 1"]
    (row,) = first["rows"]
    assert (row["key"], row["after"]) == ({"id": "1"}, {"id": "1", "n": "105", "note": None})
    assert effect["effect"] == {"tool": "mail.send", "args": {"to": "ann"}, "captured": {"id": 7}, "state": "recorded"}
    assert "add column extra" in last["schema_changes"][0].lower()

    text = world.cli("show", "r").stdout
    for expected in ("100 -> 105  (additive)", "a -> NULL", "effect mail.send", "delete public.t (id=2)"):
        assert expected in text
    assert "it has actions 1 to 3" in world.cli("show", "r", 9).stderr


def test_it_says_what_it_left_out(world):
    world.start()
    world.write("insert into t select g, g, repeat('x', 500) from generate_series(10, 5009) g", "big run")
    world.write("update t set note = note || 'y' where id = 10", "big run")

    page = world.gmonk("show", "big run", "--limit", 1).json
    assert (page["actions_left_out"], page["actions"][0]["rows_left_out"]) == (1, 4995)
    text = world.cli("show", "big run", "--limit", 1).stdout
    assert "4,995 more rows" in text and "gmonk show 'big run' --from 2" in text
    assert "xxy" in world.cli("show", "big run", "--from", 2).stdout
    assert "x" * 500 + "y" in world.cli("show", "big run", 2, "--full").stdout


def test_values_stay_text_on_a_terminal(world):
    world.start()
    world.write("update t set note = %s where id = 1", "r", ["[red]:smile:\x1b[2J\nAction 9"])
    screen = on_terminal(world, "show", "r", NO_COLOR="1")
    assert "[red]:smile:\\x1b[2J\\nAction 9" in screen
    assert "\x1b[2J" not in screen and "\x1b[3" not in screen
