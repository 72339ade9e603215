"""`reverse-plan --sql`: a plan as a script for psql. `rows` gathers the writes, and `render` puts them into SQL."""
