from tests.reversal.conftest import sessions, story, theatre  # noqa: F401
