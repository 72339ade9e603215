from tests.reversal.conftest import theatre  # noqa: F401
