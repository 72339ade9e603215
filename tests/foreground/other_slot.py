"""Someone else's logical slot, which shows what a statement leaves in the WAL."""

import secrets


class OtherSlot:
    def __init__(self, world):
        self.world, self.name = world, f"other_{secrets.token_hex(4)}"
        world.query("select pg_create_logical_replication_slot(%s, 'test_decoding')", self.name)

    def take(self):
        """Its lines since the last call."""
        changes = "select data from pg_logical_slot_get_binary_changes(%s, null, null)"
        return [data for (data,) in self.world.query(changes, self.name)]

    def messages(self):
        return [line for line in self.take() if line.startswith(b"message:") and b"gmonk.barrier" not in line]
