"""Finding the user's objects that depend on gmonk's, so that an upgrade or uninstall never drops them."""

from collections.abc import Sequence

from gmonk.database import Connection
from gmonk.errors import GmonkError
from gmonk.install.event_triggers import SCHEMAS

# `own` is what is in the schemas, and all that is a part of those: indexes, constraints, a view's rule.
DEPENDENTS = f"""
WITH RECURSIVE own (class, id) AS (
    SELECT classid, objid FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid IN ({SCHEMAS})
    UNION
    SELECT classid, objid FROM own JOIN pg_depend ON (refclassid, refobjid) = (class, id) AND deptype IN ('a', 'i')
), hooks (class, id) AS (
    SELECT t.tableoid, t.oid FROM pg_trigger t JOIN own ON (class, id) = ('pg_proc'::regclass, tgfoid)
    UNION ALL SELECT t.tableoid, t.oid FROM pg_event_trigger t JOIN own ON (class, id) = ('pg_proc'::regclass, evtfoid)
)
SELECT DISTINCT coalesce(pg_describe_object('pg_class'::regclass, r.ev_class, 0),
                         pg_describe_object(classid, objid, objsubid))
FROM own JOIN pg_depend ON (refclassid, refobjid) = (class, id) AND deptype = 'n'
LEFT JOIN pg_rewrite r ON (r.tableoid, r.oid) = (classid, objid) AND r.rulename = '_RETURN'
WHERE (classid, objid) NOT IN (TABLE own UNION ALL TABLE hooks) AND (id = ANY (%s::oid[])) IS NOT FALSE ORDER BY 1"""


def refuse_dependents(conn: Connection, refusal: str, among: Sequence[int] | None = None) -> None:
    """Raise if the user's objects depend on any of gmonk's or, if `among` is given, on those with these oids."""
    if found := [row[0] for row in conn.execute(DEPENDENTS, [among])]:
        listed = "".join(f"\n- {name}" for name in found)
        raise GmonkError(f"{refusal} Drop or change them, then try again.{listed}")
