"""A Django app: with "gmonk.sdk.django" in INSTALLED_APPS, every PostgreSQL connection is attached."""

from typing import Any

from django.db.backends.signals import connection_created  # type: ignore[import-untyped]

from gmonk.sdk.drivers import attach


def _attach(connection: Any, **_: object) -> None:
    if connection.vendor == "postgresql":
        attach(connection.connection)


connection_created.connect(_attach)
