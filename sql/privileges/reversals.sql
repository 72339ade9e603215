-- Reversals.
GRANT EXECUTE ON FUNCTION
    gmonk.open_reversal, gmonk.post_pending, gmonk.mark_actions, gmonk.reversing, gmonk.record_quiet, gmonk.write_staged,
    gmonk.needs_staging, gmonk.write_direct, gmonk.run_override, gmonk.may_suspend_keys,
    gmonk.needed_locks, gmonk.displace_autovacuum, gmonk.take_locks
TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.open_stage, gmonk.look_up, gmonk.staged_writes, gmonk.stage_quiet,
    gmonk.tally_quiet, gmonk.statements_since, gmonk.compose, gmonk.violations, gmonk.is_hidden, gmonk.refused_writes,
    gmonk.start_limiting_waits, gmonk.renew_wait_limit, gmonk.definitions_version TO gmonk_reader;
-- A table's owner runs the statements that wait. These read only pg_locks.
GRANT EXECUTE ON FUNCTION gmonk.related_waits, gmonk.limit_waits, gmonk.waits_are_limited, gmonk.limit_waits_or_give_way TO PUBLIC;
