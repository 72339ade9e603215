from tests.reversal.conftest import story, theatre  # noqa: F401
