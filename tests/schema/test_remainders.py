"""What the commands show before and after a schema change is undone in part."""

from gmonk.settings import Exclude, SchemaChanges, Settings

SHOP = """
create table users(id serial primary key, email text unique); insert into users (email) values ('a'), ('b'), ('c');
create table posts(id int primary key, author int references users); insert into posts values (1, 1), (2, 2)"""


def test_a_truncate_is_listed_previewed_read_and_erased_in_pieces(world):
    world.start(SHOP)
    world.write("truncate users, posts restart identity", run="r1")
    world.write("insert into users (email) values ('new')")

    listed = [(c["table"], c["key"], c["kind"]) for c in world.gmonk("conflicts", "r1").json["conflicts"]]
    assert listed == [("public.posts", {"id": "1"}, "changed"), ("public.users", {"id": "1"}, "changed")]
    forced = world.cli("reverse-run", "r1", "--dry-run", "--force").stdout
    assert "restore 5 saved rows" in forced
    assert "public.users (id=1): id=1, email=new" in forced.replace("'", "")
    assert "-- restore 2 rows of public.users" in world.cli("reverse-plan", "r1", "--partial", "--sql").stdout
    assert world.query("select count(*) from gmonk.schema_change") == [(1,)]  # no preview's split has lasted

    world.gmonk("reverse-run", "r1", "--partial")
    past = world.gmonk("state-at", "r1", "1", "--table", "users").json["rows"]
    assert sorted(row["row"]["email"] for row in past) == ["a", "b", "c"]


def test_an_erased_row_stays_away_with_its_children(world):
    world.start(SHOP)
    world.write("drop table users, posts", run="r1")
    assert world.gmonk("erase", "public.users", "--key", "id=1").code == 0

    assert world.gmonk("reverse-run", "r1").statuses == ["blocked"]
    assert "was erased" in world.gmonk("reverse-run", "r1", "--partial").reasons
    assert world.query("select email, posts.id from users left join posts on author = users.id order by 1") == [
        ("b", 2),
        ("c", None),
    ]
    assert world.gmonk("reverse-run", "r1", "--partial").json["reversal"] is None


def test_erasing_a_row_does_not_unblock_a_change_that_was_not_saved_whole(world):
    settings = Settings(schema_changes=SchemaChanges(allow_unsaved_roles=["*"]), exclude=Exclude(["public.posts"]))
    world.start(SHOP, settings).write("drop table users, posts", run="r1")
    assert world.gmonk("erase", "public.users", "--key", "id=1").code == 0

    answer = world.gmonk("reverse-run", "r1", "--partial")
    assert answer.json["reversal"] is None and "posts is excluded" in answer.reasons
