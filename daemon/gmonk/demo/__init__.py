"""`gmonk demo`: one incident in a throwaway PostgreSQL, handled with the real commands."""
