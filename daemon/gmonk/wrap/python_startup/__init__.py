"""The folder that a wrapped program gets on its PYTHONPATH. Nothing else may be put here."""
