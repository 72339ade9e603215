"""Planning and applying reversals."""
