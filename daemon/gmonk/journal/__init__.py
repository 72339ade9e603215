"""The journal's model and its readers: actions, changes, layouts, statements and the histories of rows."""
