"""Decrypting the markers that gmonk.encrypt has hidden from the database's other logical slots."""

import hashlib

NONCE, BLOCK = 16, 64


def decrypt(key: bytes, message: bytes) -> bytes:
    """Anyone can emit a message, so the result means nothing until its signature has been checked."""
    start, hidden = key + message[:NONCE], message[NONCE:]
    stream = b"".join(hashlib.sha512(start + n.to_bytes(4)).digest() for n in range(len(hidden) // BLOCK + 1))
    return (int.from_bytes(hidden) ^ int.from_bytes(stream[: len(hidden)])).to_bytes(len(hidden))
