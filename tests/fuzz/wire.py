"""A pgoutput encoder, written from the protocol's description and apart from the decoder."""

import struct

HEADER = b"w" + bytes(24)
UNCHANGED = object()


def _tuple(values):
    columns = (b"n" if v is None else b"u" if v is UNCHANGED else b"t" + len(v).to_bytes(4) + v for v in values)
    return len(values).to_bytes(2) + b"".join(columns)


def begin(xid):
    return HEADER + b"B" + struct.pack("!QqI", 0, 0, xid)


def commit(end):
    return HEADER + b"C" + struct.pack("!bQQq", 0, end - 1, end, 0)


def relation(relid, schema, name, names, type_oids):
    columns = (b"\1" + n + b"\0" + struct.pack("!Ii", oid, -1) for n, oid in zip(names, type_oids, strict=True))
    return (
        HEADER + b"R" + relid.to_bytes(4) + schema + b"\0" + name + b"\0f" + len(names).to_bytes(2) + b"".join(columns)
    )


def row(relid, old, new):
    kind = b"I" if old is None else b"D" if new is None else b"U"
    tuples = (tag + _tuple(values) for tag, values in ((b"O", old), (b"N", new)) if values is not None)
    return HEADER + kind + relid.to_bytes(4) + b"".join(tuples)


def message(transactional, lsn, prefix, content):
    return HEADER + b"M" + struct.pack("!?Q", transactional, lsn) + prefix + b"\0" + len(content).to_bytes(4) + content
