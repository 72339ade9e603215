"""`gmonk report`: a run and its undo on one HTML page. `gather` reads, `picture` lays out, and `page` writes."""
