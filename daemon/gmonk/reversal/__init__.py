"""Undoing actions: planning what can be undone, checking it against the constraints, and writing it."""
