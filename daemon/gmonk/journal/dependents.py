"""The user's objects that dropping the schema gmonk would take with it."""

from gmonk.database import Connection
from gmonk.errors import GmonkError

# `own` is what is in the schema, and all that is a part of those: indexes, constraints, a view's rule.
DEPENDENTS = """
WITH RECURSIVE own (class, id) AS (
    SELECT classid, objid FROM pg_depend
    WHERE (refclassid, refobjid) = ('pg_namespace'::regclass, 'gmonk'::regnamespace)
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
WHERE (classid, objid) NOT IN (TABLE own UNION ALL TABLE hooks) ORDER BY 1"""


def refuse_dependents(conn: Connection) -> None:
    if found := [row[0] for row in conn.execute(DEPENDENTS)]:
        listed = "".join(f"\n- {name}" for name in found)
        raise GmonkError(f"Cannot uninstall: these depend on the journal. Drop or change them, then try again.{listed}")
