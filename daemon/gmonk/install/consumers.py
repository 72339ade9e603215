"""Finding the database's other publications and slots, which would be sent the journal or the markers."""

from typing import NamedTuple

from gmonk.database import Connection
from gmonk.install.slot import own_slots

# No publication can leave a schema out, and one FOR ALL TABLES cannot be altered into another kind. It is dropped and
# made again in one transaction, so that its subscribers never find it missing. Before 15 it has to list tables.
JOURNAL_PUBLICATIONS = """
WITH tables AS (
    SELECT c.oid::regclass::text AS name, quote_ident(nspname) AS schema
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND relpersistence = 'p'
      AND nspname !~ '^(pg_|information_schema$|gmonk(_hooks)?$)')
SELECT pubname, CASE WHEN NOT puballtables
THEN format('ALTER PUBLICATION %I DROP TABLES IN SCHEMA gmonk;', pubname) ELSE format(
    'BEGIN; DROP PUBLICATION %1$I; CREATE PUBLICATION %1$I%s WITH (publish = %L, publish_via_partition_root = %s%s); '
    'ALTER PUBLICATION %1$I OWNER TO %6$s; COMMIT;', pubname,
    CASE WHEN current_setting('server_version_num')::integer >= 150000
         THEN (SELECT ' FOR TABLES IN SCHEMA ' || string_agg(DISTINCT schema, ', ') FROM tables)
         ELSE (SELECT ' FOR TABLE ' || string_agg(name, ', ' ORDER BY name) FROM tables) END,
    concat_ws(', ', CASE WHEN pubinsert THEN 'insert' END, CASE WHEN pubupdate THEN 'update' END,
                    CASE WHEN pubdelete THEN 'delete' END, CASE WHEN pubtruncate THEN 'truncate' END),
    pubviaroot::text, CASE WHEN to_jsonb(p) ->> 'pubgencols' = 's' THEN ', publish_generated_columns = stored' END,
    pubowner::regrole) END
FROM pg_publication p
WHERE puballtables OR pubname !~ '^gmonk_[0-9]$' AND EXISTS (
    SELECT FROM pg_publication_tables t WHERE (t.pubname, schemaname, tablename) = (p.pubname, 'gmonk', 'migration'))
ORDER BY 1"""
LOGICAL_SLOTS = """
SELECT slot_name FROM pg_replication_slots WHERE database = current_database() AND NOT temporary ORDER BY 1"""


class JournalPublication(NamedTuple):
    name: str
    narrowing: str  # the statements that take the journal out of it

    @property
    def harm(self) -> str:
        return (
            f"The publication {self.name} takes in gmonk's journal. A subscriber that lacks those tables stops, "
            "and any other consumer receives every table's history."
        )

    @property
    def fix(self) -> str:
        return f"{self.narrowing} Or, if all its consumers can take the journal: gmonk install --publish-journal"


def journal_publications(conn: Connection) -> list[JournalPublication]:
    """The publications that include the journal's tables, or would once they are created."""
    return [JournalPublication(*row) for row in conn.execute(JOURNAL_PUBLICATIONS)]


def other_slots(conn: Connection) -> list[str]:
    own = own_slots(conn)
    return [name for (name,) in conn.execute(LOGICAL_SLOTS).fetchall() if name not in own]
