"""`gmonk demo`: one incident in a throwaway PostgreSQL, handled with the real commands.

This package is no part of the product. Only it downloads programs, and only `gmonk demo` and the tests import it.
"""
