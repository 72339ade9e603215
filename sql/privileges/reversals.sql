-- Reversals.
GRANT EXECUTE ON FUNCTION
    gmonk.open_reversal, gmonk.post_pending, gmonk.mark_actions, gmonk.reversing, gmonk.record_quiet, gmonk.write_staged,
    gmonk.needs_staging, gmonk.write_direct, gmonk.run_override, gmonk.may_suspend_keys, gmonk.lock_for_override
TO gmonk_operator;
GRANT EXECUTE ON FUNCTION gmonk.open_stage, gmonk.look_up, gmonk.staged_writes, gmonk.stage_quiet,
    gmonk.tally_quiet, gmonk.statements_since, gmonk.compose, gmonk.violations TO gmonk_reader;
