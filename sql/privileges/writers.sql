-- Every writer: tagging, and the markers' conditions. The rest are pure helpers that read nothing.
GRANT USAGE ON SCHEMA gmonk TO PUBLIC;
GRANT EXECUTE ON FUNCTION
    gmonk.step, gmonk.current_run, gmonk.run_named, gmonk.refuse_run_id, gmonk.agent_roles, gmonk.may_be_tagged,
    gmonk.needs_signed_marker, gmonk.cells, gmonk.cell, gmonk.value, gmonk.coded_value, gmonk.short_key,
    gmonk.is_own_schema, gmonk.safe_path, gmonk.is_trusted, gmonk.deferrable_writes, gmonk.fire_deferred
TO PUBLIC;
