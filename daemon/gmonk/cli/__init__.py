"""The `gmonk` command. Modules here import what they call only when called, to keep start-up short."""
