"""Looking things up in the journal for a person: runs, actions, past rows and untagged transactions."""
