-- Copying the rows that a statement is about to destroy.

CREATE OR REPLACE FUNCTION gmonk.lock_tables(tables oid[], mode text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    rel regclass;
BEGIN
    FOR rel IN SELECT t FROM unnest(tables) t
    WHERE gmonk.is_user_table(t) GROUP BY t ORDER BY cardinality(gmonk.ancestors(t)), t LOOP
        EXECUTE format('LOCK ONLY %s IN %s MODE', rel, mode);
    END LOOP;
END $$;

-- An empty copy for a table's rows, or for the `cells` of some columns. Rows are told apart by the key
-- if the statement leaves that alone, and else by all the columns that it does; or as in the copy `like_copy`.
CREATE OR REPLACE FUNCTION gmonk.new_copy(change bigint, relation integer, kind text, cells integer[] DEFAULT '{}',
                                          like_copy gmonk.saved_copy DEFAULT NULL)
RETURNS gmonk.saved_copy LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    hidden integer[] := (SELECT r.hidden FROM gmonk.relation_by_id(relation) r);
    every integer[] := ARRAY(SELECT id FROM gmonk.live_columns(relation) WHERE NOT generated);
    key integer[] := ARRAY(SELECT id FROM gmonk.live_columns(relation) WHERE is_key);
    keyed boolean := coalesce(like_copy.keyed, key <> '{}' AND NOT key && (cells || hidden));
    matched integer[] := coalesce(like_copy.columns[:like_copy.matched], CASE WHEN keyed THEN key
                                  ELSE ARRAY(SELECT c FROM unnest(every) c WHERE c <> ALL (cells || hidden)) END);
    columns integer[] := matched
        || ARRAY(SELECT c FROM unnest(every) c WHERE c <> ALL (matched) AND (kind <> 'cells' OR c = ANY (cells)));
    copy gmonk.saved_copy;
BEGIN
    INSERT INTO gmonk.saved_copy (change, relation, kind, columns, names, matched, keyed, rows)
    VALUES (change, relation, kind, columns,
            ARRAY(SELECT name FROM unnest(columns) WITH ORDINALITY u (id, n) LEFT JOIN gmonk.live_columns(relation) c
                  USING (id) ORDER BY n),
            cardinality(matched), keyed, 0)
    RETURNING * INTO copy;
    RETURN copy;
END $$;

-- Copy the rows `t` that pass the test.
CREATE OR REPLACE FUNCTION gmonk.fill_copy(copy gmonk.saved_copy, test text DEFAULT 'true') RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ @PIN_OUTPUT@ SET row_security = off SET constraint_exclusion = off SET jit = off AS $$
DECLARE
    rel regclass := (SELECT relid FROM gmonk.relation_by_id(copy.relation));
    back text := CASE WHEN gmonk.reversing() IS NULL THEN '' ELSE gmonk.lift_row_security(rel) END;  -- an undo has that lock
    copied bigint;
BEGIN
    EXECUTE format('INSERT INTO gmonk.saved_row SELECT $1, cells FROM %s r (cells)',
                   gmonk.rows_sql(rel, gmonk.cells_sql(copy.relation, copy.columns), test))
    USING copy.id;
    GET DIAGNOSTICS copied = ROW_COUNT;
    EXECUTE back;
    UPDATE gmonk.saved_copy SET rows = copied WHERE id = copy.id;
    RETURN copied;
END $$;

-- `cells` is null for whole rows.
CREATE OR REPLACE FUNCTION gmonk.why_withheld(r gmonk.relation, cells integer[]) RETURNS text LANGUAGE sql
RETURN CASE WHEN NOT ((r).excluded OR (r).hidden && coalesce(cells, (r).hidden)) OR NOT gmonk.has_rows((r).relid) THEN NULL
            WHEN (r).excluded THEN format('%s is excluded by the settings, so its rows were not saved', (r).relid)
            ELSE format('%s has a column that the settings exclude, so its rows were not saved', (r).relid) END;

-- What the transaction's untagged statements have saved so far. Their limit is for all of them together, since a
-- transaction keeps its locks to its end.
CREATE OR REPLACE FUNCTION gmonk.bytes_saved() RETURNS bigint LANGUAGE sql STABLE
RETURN coalesce(substring(current_setting('gmonk.bytes_saved', true) FROM '^[0-9]{1,18}$')::bigint, 0);

CREATE OR REPLACE FUNCTION gmonk.note_bytes_saved(bytes bigint) RETURNS text LANGUAGE sql
RETURN set_config('gmonk.bytes_saved', bytes::text, true);

-- Why it is too much to save this many bytes, the last of them from these `tables`. An untagged statement must also not
-- run into its statement_timeout, for which a slow copy of 4 MB a second is assumed.
CREATE OR REPLACE FUNCTION gmonk.why_over_limit(bytes bigint, tables regclass[]) RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    untagged boolean := NOT gmonk.is_recorded();
    name text := CASE WHEN untagged THEN 'save_untagged_mb' ELSE 'max_saved_mb' END;
    limit_mb numeric;
    timeout text := current_setting('statement_timeout');
    exceeded text;
BEGIN
    SELECT coalesce((settings -> 'schema_changes' -> name)::numeric, CASE WHEN untagged THEN 64 ELSE 1024 END) INTO limit_mb
    FROM gmonk.config;
    IF untagged AND limit_mb = 0 THEN
        RETURN 'schema_changes.save_untagged_mb is 0';
    ELSIF bytes > limit_mb * 1024 * 1024 THEN
        exceeded := format('schema_changes.%s is %s', name, limit_mb);
    ELSIF untagged AND timeout <> '0' AND bytes > date_part('epoch', timeout::interval) * 4 * 1024 * 1024 THEN
        exceeded := format('its statement_timeout of %s leaves too little time', timeout);
    END IF;
    RETURN format('%s would have to copy %s%s, and ', CASE WHEN untagged THEN 'its transaction' ELSE 'it' END,
                  pg_size_pretty(bytes), ' (' || nullif(array_to_string(tables[:5], ', '), '') || ')') || exceeded;
END $$;

CREATE OR REPLACE FUNCTION gmonk.saving_failed(message text) RETURNS text LANGUAGE plpgsql STABLE @PIN_PATH@ AS $$
BEGIN
    RETURN 'saving failed' || CASE WHEN gmonk.has_exclusions() THEN '' ELSE ': ' || message END;  -- it could quote a value
END $$;

-- Why copying these tables would be unsafe or too much, given the `bytes` that already count against the limit.
CREATE OR REPLACE FUNCTION gmonk.why_unsaved(tables oid[], INOUT bytes bigint, OUT reason text) LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    filled regclass[] := ARRAY(SELECT t FROM unnest(tables) t WHERE gmonk.has_rows(t));
    screened regclass := (SELECT min(t::oid) FROM unnest(filled) t WHERE row_security_active(t) AND gmonk.reversing() IS NULL);
BEGIN
    bytes := bytes + (SELECT coalesce(sum(pg_table_size(t)), 0) FROM unnest(filled) t);
    reason := CASE
        WHEN screened IS NOT NULL
        THEN format('%s forces row security, and gmonk''s owner would need BYPASSRLS to copy all its rows', screened)
        WHEN filled = '{}' THEN NULL
        WHEN current_setting('transaction_isolation') NOT LIKE 'read %'
        THEN format('a copy made under %s could miss rows of %s that others have committed; use READ COMMITTED',
                    upper(current_setting('transaction_isolation')), filled[1])
        ELSE coalesce(gmonk.why_over_limit(bytes, filled), (
            SELECT format('%s belongs to an extension', objid::regclass) FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = ANY (filled) AND deptype = 'e' LIMIT 1)) END;
END $$;

-- A copy holds values in full, so `bytes` grows by what compression saves in those among the `losses`. The count stops once
-- it is over the limit. Measuring a text reads only its header; a value of another type is decompressed.
--   For each row: CASE WHEN pg_column_compression(t.v) IS NOT NULL THEN octet_length(t.v::text) - pg_column_size(t.v) ELSE 0 END + ...
CREATE OR REPLACE FUNCTION gmonk.with_compressed(bytes bigint, losses gmonk.address[]) RETURNS bigint LANGUAGE plpgsql
@PIN_PATH@ @PIN_OUTPUT@ SET row_security = off SET constraint_exclusion = off SET jit = off AS $$
DECLARE
    bytes_between_checks constant integer := 65536;
    checked bigint := bytes;
    query text;
    gains refcursor;
    gain bigint;
BEGIN
    FOR query IN
        SELECT format('SELECT cells[1]::bigint FROM %s r (cells)', gmonk.rows_sql(
            r.relid, format('ARRAY[(0::bigint + %s)::text]', string_agg(format(
                'CASE WHEN %s THEN octet_length(%s) - pg_column_size(t.%I) ELSE 0 END', compressed, gmonk.text_sql(c.name, c.type), c.name), ' + ')),
            string_agg(compressed, ' OR ')))
        FROM (SELECT objid, array_agg(objsubid) AS attnums FROM unnest(losses) GROUP BY objid) loss,
             gmonk.relation_by_oid(loss.objid) r,
             -- Without a key that stays, the other columns are copied too: see gmonk.new_copy.
             LATERAL (SELECT *, bool_and(attnum <> ALL (attnums)) FILTER (WHERE is_key) OVER () AS keyed FROM gmonk.live_columns(r.id)) c,
             format('pg_column_compression(t.%I) IS NOT NULL', c.name) compressed
        WHERE pg_relation_size(r.relid) > 0 AND NOT r.excluded AND NOT c.generated
          AND (keyed IS NOT TRUE OR attnums && ARRAY[0, c.attnum])
          AND (SELECT attlen = -1 FROM pg_attribute a WHERE attrelid = r.relid AND a.attnum = c.attnum)
        GROUP BY r.relid
    LOOP
        OPEN gains FOR EXECUTE query;  -- a FOR loop would decompress fifty rows ahead
        LOOP
            FETCH gains INTO gain;
            EXIT WHEN NOT FOUND;
            bytes := bytes + greatest(gain, 0);
            CONTINUE WHEN bytes < checked + bytes_between_checks;
            checked := bytes;
            IF gmonk.why_over_limit(bytes, NULL) IS NOT NULL THEN
                CLOSE gains;
                RETURN bytes;
            END IF;
        END LOOP;
        CLOSE gains;
    END LOOP;
    RETURN bytes;
END $$;

-- Copy these tables and columns, which the caller has locked. The result says what the settings did not let it copy.
CREATE OR REPLACE FUNCTION gmonk.save(change bigint, losses gmonk.address[], whole_kind text DEFAULT 'table',
                                      like_change bigint DEFAULT NULL)
RETURNS text LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    loss record;
    r gmonk.relation;
    cells integer[];
    reason text;
    withheld text;
BEGIN
    FOR loss IN SELECT objid::regclass AS rel, array_agg(objsubid) AS attnums
    FROM unnest(losses) GROUP BY objid ORDER BY objid LOOP
        SELECT * INTO r FROM gmonk.relation_by_oid(loss.rel);
        IF NOT FOUND THEN
            RAISE '% is not known to gmonk; run gmonk install', loss.rel;
        END IF;
        cells := CASE WHEN 0 <> ALL (loss.attnums)
                      THEN ARRAY(SELECT id FROM gmonk.live_columns(r.id) WHERE attnum = ANY (loss.attnums) AND NOT generated) END;
        reason := gmonk.why_withheld(r, cells);
        withheld := coalesce(withheld, reason);
        CONTINUE WHEN reason IS NOT NULL OR cells = '{}';
        PERFORM gmonk.fill_copy(CASE WHEN cells IS NULL THEN gmonk.new_copy(change, r.id, whole_kind) ELSE gmonk.new_copy(
            change, r.id, 'cells', cells,
                (SELECT c FROM gmonk.saved_copy c WHERE c.change = like_change AND relation = r.id AND kind = 'cells')) END);
    END LOOP;
    RETURN withheld;
END $$;

-- Refuse a run's statement, unless an operator has allowed its login role, which the role cannot change.
CREATE OR REPLACE FUNCTION gmonk.refuse_unsaved(tag text, reason text) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF (gmonk.setting('schema_changes', 'allow_unsaved_roles') ?| ARRAY[session_user::text, '*']) IS NOT TRUE THEN
        RAISE 'gmonk refused this %: it would destroy data that could not be brought back, because %', tag, reason
            USING ERRCODE = 'object_not_in_prerequisite_state', HINT = format(
                'Nothing was changed. An operator can run it outside any run, or allow it by adding %I to '
                'schema_changes.allow_unsaved_roles in gmonk.yaml and running gmonk install.', session_user);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.drop_copies(ids bigint[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    IF ids <> '{}' THEN
        DELETE FROM gmonk.saved_row WHERE copy = ANY (ids);
        DELETE FROM gmonk.saved_copy WHERE id = ANY (ids);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION gmonk.forget_schema_changes(ids bigint[]) RETURNS void LANGUAGE plpgsql @PIN_PATH@ AS $$
BEGIN
    PERFORM gmonk.drop_copies(ARRAY(SELECT id FROM gmonk.saved_copy WHERE change = ANY (ids)));
    DELETE FROM gmonk.schema_part WHERE change = ANY (ids);
    -- What is undone is told by a whole chain, so a bare row stays for as long as another of its chain does.
    UPDATE gmonk.schema_change SET forgotten = true, blocked = 'what it saved has been pruned', shown = '', names = '{}'
    WHERE id = ANY (ids);
    DELETE FROM gmonk.schema_change c
    WHERE forgotten AND NOT EXISTS (SELECT FROM gmonk.schema_change WHERE root = c.root AND NOT forgotten);
END $$;

-- `key` maps column names to text. A copy that lacks those columns may still hold the row, and so goes whole.
CREATE OR REPLACE FUNCTION gmonk.erase_saved(relation integer, key jsonb) RETURNS bigint LANGUAGE plpgsql @PIN_PATH@ AS $$
DECLARE
    c gmonk.saved_copy;
    erased bigint;
    total bigint := 0;
BEGIN
    FOR c IN SELECT * FROM gmonk.saved_copy x WHERE x.relation = erase_saved.relation LOOP
        WITH wanted AS MATERIALIZED (
            SELECT value, coalesce(array_position(c.columns, (
                       SELECT column_ids[array_position(l.names, k.key)] FROM gmonk.layout l
                       WHERE l.relation = c.relation AND k.key = ANY (l.names) ORDER BY l.id DESC LIMIT 1)),
                   array_position(c.names, k.key)) AS at
            FROM jsonb_each_text(erase_saved.key) k)
        DELETE FROM gmonk.saved_row WHERE copy = c.id
          AND NOT EXISTS (SELECT FROM wanted WHERE at IS NOT NULL AND cells[at] IS DISTINCT FROM value);
        GET DIAGNOSTICS erased = ROW_COUNT;
        CONTINUE WHEN erased = 0;
        total := total + erased;
        UPDATE gmonk.saved_copy SET rows = rows - erased WHERE id = c.id;
        UPDATE gmonk.schema_change
            SET blocked = format('a row of %s was erased from its saved copy', gmonk.table_name(c.relation))
        WHERE id = c.change AND blocked IS NULL;  -- --partial passes over this reason, and must not over another
    END LOOP;
    RETURN total;
END $$;
