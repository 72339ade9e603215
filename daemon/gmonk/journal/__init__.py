"""The journal: installing it, its formats, and reading it."""
