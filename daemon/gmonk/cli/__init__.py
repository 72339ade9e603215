"""The `gmonk` command. Modules here import what they call only when called, to keep start-up short."""

import gc

# At the default, collecting takes a fifth of a command's start-up. So this precedes the imports.
gc.set_threshold(50_000)
