"""The `gmonk` command. Modules here import what they call only when called, to keep start-up short."""

import gc

# The imports make over 50,000 objects, none of them garbage. Collecting would take a fifth of a command's start-up.
gc.set_threshold(100_000)
