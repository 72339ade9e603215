"""`rrr`: undo some actions, drop or replace one, and replay the others."""
