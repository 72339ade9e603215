"""Lexing and parsing SQL and PL/pgSQL. Nothing here does I/O, or knows about the journal."""
