"""Functions known to neither read nor write a user's table."""

_BUILT_IN = """
    abs cbrt ceil ceiling degrees div exp floor gcd lcm ln log log10 mod pi pow power radians random round scale
    sign sqrt trim_scale trunc width_bucket sin cos tan asin acos atan atan2
    ascii bit_length btrim char_length character_length chr concat concat_ws convert_from convert_to decode encode
    format initcap left length like_escape lower lpad ltrim md5 normalize octet_length overlay position quote_ident
    quote_literal quote_nullable regexp_count regexp_like regexp_match regexp_matches regexp_replace
    regexp_split_to_array regexp_split_to_table regexp_substr repeat replace reverse right rpad rtrim sha224 sha256
    sha384 sha512 similar_to_escape split_part starts_with string_to_array string_to_table strpos substr substring
    to_char to_date to_hex to_number to_timestamp translate upper hashtext
    age clock_timestamp date date_bin date_part date_trunc extract isfinite justify_days justify_hours
    justify_interval make_date make_interval make_time make_timestamp make_timestamptz now overlaps
    statement_timestamp timeofday timezone transaction_timestamp
    array_agg array_append array_cat array_dims array_fill array_length array_lower array_ndims array_position
    array_positions array_prepend array_remove array_replace array_to_json array_to_string array_upper cardinality
    generate_series generate_subscripts trim_array unnest
    avg bit_and bit_or bool_and bool_or count every max min mode percentile_cont percentile_disc stddev string_agg
    sum variance cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank row_number
    row_to_json to_json to_jsonb jsonb_concat jsonb_contains jsonb_delete jsonb_exists jsonb_insert jsonb_path_exists
    jsonb_path_match jsonb_path_query jsonb_path_query_array jsonb_path_query_first jsonb_pretty jsonb_set
    jsonb_set_lax
    daterange int4range int8range isempty numrange tsrange tstzrange point bool float4 float8 int2 int4 int8 text
    phraseto_tsquery plainto_tsquery setweight to_tsquery to_tsvector ts_rank websearch_to_tsquery
    currval lastval nextval setval current_database current_schema current_setting set_config txid_current version
    num_nonnulls num_nulls pg_advisory_lock pg_advisory_unlock pg_advisory_xact_lock pg_try_advisory_lock
    pg_try_advisory_xact_lock pg_backend_pid pg_current_xact_id pg_get_serial_sequence pg_logical_emit_message
    pg_notify pg_sleep pg_typeof gen_random_uuid uuidv4 uuidv7 uuid_generate_v4
"""
_JSON = """
    agg array_elements array_elements_text array_length build_array build_object each each_text extract_path
    extract_path_text object object_agg object_keys populate_record populate_recordset strip_nulls to_record
    to_recordset typeof
"""
_HARMLESS = frozenset(_BUILT_IN.split()) | {f"{kind}_{name}" for kind in ("json", "jsonb") for name in _JSON.split()}


def is_harmless(name: list[str]) -> bool:
    """`name` is the function's dotted name, in parts."""
    return name[0] in ("pg_catalog", "gmonk") if len(name) > 1 else name[0] in _HARMLESS
