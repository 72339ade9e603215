"""Make a run out of a program that knows nothing of gmonk."""
