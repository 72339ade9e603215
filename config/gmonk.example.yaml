## Every setting of gmonk, at its default. Lines that start with one # are examples.
## No file is needed. gmonk reads --settings, else GMONK_SETTINGS, else ./gmonk.yaml.

## The database. --dsn and GMONK_DSN come before this, and libpq's PG* variables after it.
#dsn: postgresql://gmonk@db.example.com/shop

## The name of the replication slot that install creates. By default: gmonk_<database>_<its oid>.
#slot: gmonk_shop

## ---- Stored in the database by `gmonk install`, so that the daemon and every operator agree. ----
## A heading that the file leaves out keeps what is stored. One that is present replaces it.
## Names are spelt as in the catalog, without SQL's quotes.

## The op of a column that its statements do not show, such as a counter that an ORM reads and writes back:
## additive, multiplicative, jsonb-merge, array-append or set.
columns:
#  public.accounts.balance: additive

bookkeeping:
  ## Columns that cause no drift and no dependency, by bare name or as schema.table.column.
  columns: [updated_at, updatedAt, modified_at, last_modified, last_update]
  ## Whether an undo stamps them with its own time, for those who sync by them.
  stamp: false
  ## Optimistic-lock counters. They cause no drift either, and an undo increments them.
  lock_columns: [lock_version]

## What must not reach the journal. An undo that would need it is blocked.
exclude:
  ## As schema.table, where * stands for any text.
  tables:
#    - public.sessions
#    - staging.*
  ## As schema.table.column.
  columns:
#    - public.users.password_hash

schema_changes:
  ## The most that one TRUNCATE or DDL statement of a run may have to save. A larger one is refused.
  max_saved_mb: 1024
  ## The most that is saved for one transaction outside any run, which goes ahead in any case. 0 saves nothing.
  save_untagged_mb: 64
  ## Login roles whose statement goes ahead unsaved instead, and cannot be undone.
  allow_unsaved_roles:
#    - migrator

retention:
  ## How long a run is kept after its last action, unless it is pinned.
  run_days: 30
  ## How long other writes are kept, unless a kept run needs them for its drift check.
  untagged_hours: 24
  ## The size of untagged history beyond which the oldest goes early, and then even what a run needs.
  max_size_mb: 4096
  ## The time from the alert until the size limit may block actions.
  alert_minutes: 30
  ## How often the daemon compares the size with the limit. It prunes by age every fifth time.
  check_seconds: 60

## Rows that one run may change, truncate or drop.
limits:
  ## Beyond this, the daemon warns once.
  alert_rows: 10000
  ## Beyond this, the run is stopped until `gmonk resume`. There is no limit by default.
#  stop_rows: 100000

## ---- Read from the file by each process. ----

## The program that the daemon runs for each alert, with the event as JSON on its standard input.
alerts:
#  command: [/usr/local/bin/page, --team, dba]
  ## Seconds until it is killed.
  timeout: 30

## The daemon's /metrics and /health. They need no login, and give no rows.
monitor:
  host: 127.0.0.1
  ## 0 serves nothing. While the port is taken, the daemon captures without it.
  port: 9753
  ## How long the journal may stand still before the daemon is unhealthy.
  stuck_seconds: 60

## The programs that make compensating calls, by tool. They run only with --approve-compensations.
executors:
#  billing.refund:
#    command: [/usr/local/bin/refund, --live]
#    timeout: 60  ## seconds

## Which tools `gmonk mcp` records as external effects.
mcp:
  ## Never these; * stands for any text.
  ignore_tools:
#    - search_docs
  ## Always these.
  effect_tools:
#    - send_email
