"""From the replication stream to the journal."""
