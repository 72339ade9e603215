-- What any role may do: tag its writes, record an effect, and say when its run is under way. The other functions are
-- pure, or read only the catalog and pg_locks; a table's owner calls them in the statements of an undo.
-- gmonk.lent_rows is empty outside an undo's transaction. gmonk_hooks.inbox_parent never shows a row, and pg_dump has
-- to lock it even with -N gmonk. Nobody else may put a hook on a table: only the triggers' conditions are public.

GRANT EXECUTE ON FUNCTION gmonk.agent_roles, gmonk.begin_effect, gmonk.begin_run_period, gmonk.cell, gmonk.cells,
    gmonk.coded_value, gmonk.current_run, gmonk.deferrable_writes, gmonk.end_run_period, gmonk.finish_effect, gmonk.fire_deferred,
    gmonk.is_own_schema, gmonk.is_trusted, gmonk.limit_waits, gmonk.limit_waits_or_give_way, gmonk.record_effect,
    gmonk.refuse_run_id, gmonk.related_waits, gmonk.run_named, gmonk.safe_path, gmonk.short_key, gmonk.step, gmonk.unknown_value,
    gmonk.untagged_ddl_in, gmonk.value, gmonk.waits_are_limited, gmonk_hooks.may_be_tagged, gmonk_hooks.needs_signed_marker TO PUBLIC;
GRANT SELECT ON gmonk.lent_rows, gmonk_hooks.inbox_parent TO PUBLIC;
GRANT USAGE ON SCHEMA gmonk, gmonk_hooks TO PUBLIC;
