import pytest

from tests.histories.search import Searcher


@pytest.fixture(scope="module")
def searcher(cluster, tmp_path_factory):
    with Searcher(cluster, tmp_path_factory.mktemp("histories"), shrink_seconds=5) as made:
        yield made


@pytest.fixture
def check(searcher):
    """Play one history, which must not go wrong. Returns the counts of what happened in it."""

    def play(history):
        player, failure = searcher.play(history)
        assert not failure, failure.explanation
        return player.tally

    return play
