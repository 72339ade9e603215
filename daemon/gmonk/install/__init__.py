"""Installing, upgrading and removing gmonk in a database."""
