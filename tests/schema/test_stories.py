import pytest

from tests.schema.stories import Stage, Story, load


@pytest.mark.parametrize(
    "name", ["mixed", "others", "kinds", "added_columns", "constraints", "meanings", "previews", "reliance", "partial"]
)
def test_stories(world, elsewhere, name):
    version = int(world.start("select").query("show server_version_num")[0][0]) // 10000
    with Stage(world) as stage, Stage(elsewhere) as twin:
        for number, story in enumerate(load(name)):
            if version >= story.get("since", 14):
                print(story["name"])
                Story(stage, twin, story, f"{number}-", redoing=name in ("mixed", "others")).tell()
