"""Removing history: by age, by size, and one row's on request."""

from gmonk.retention.size import Pressure, pressure

__all__ = ["Pressure", "pressure"]
