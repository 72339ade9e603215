from tests.schema.conftest import elsewhere

__all__ = ["elsewhere"]
