"""DuckDB's words that need special care. A test holds these lists against its catalog."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


AGGREGATES = _names("""
    any_value approx_count_distinct approx_quantile approx_top_k arbitrary arg_max arg_max_null arg_max_nulls_last
    arg_min arg_min_null arg_min_nulls_last argmax argmin array_agg avg bit_and bit_or bit_xor bitstring_agg bool_and
    bool_or combine_aggr corr count count_if count_star countif covar_pop covar_samp decimal_average entropy favg first
    fsum geomean geometric_mean group_concat grouping grouping_id histogram histogram_exact json_group_array
    json_group_object json_group_structure kahan_sum kurtosis kurtosis_pop last list listagg lttb mad max max_by mean
    median min min_by mode percentile_cont percentile_disc product quantile quantile_cont quantile_disc regr_avgx
    regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy reservoir_quantile sem skewness
    stddev stddev_pop stddev_samp string_agg sum sum_no_overflow sumkahan var_pop var_samp variance variant_group_array
    variant_group_object wavg weighted_avg
""")

VOLATILE = _names("""
    assert_true current_connection_id current_localtime current_query current_query_id current_setting
    current_transaction_id currval error gen_random_uuid get_current_time nextval pg_sleep random setseed setval
    sleep_ms stats txid_current uuid uuidv4 uuidv7 vector_type write_log
""")
"""Two calls may differ. `now()` and its kin are not here: the engine gives them one value a run."""

ORDER_DEPENDENT = _names("""
    any_value approx_quantile approx_top_k arbitrary arg_max arg_max_null arg_min arg_min_null argmax argmin array_agg
    fill first first_value group_concat json_group_array json_group_object lag last last_value lead list listagg max_by
    min_by mode nth_value ntile reservoir_quantile row_number string_agg
""") | {"distinct on", "positional join", "rows between"}
"""Unless an order settles every tie, the result depends on the order in which rows arrive."""

SET_RETURNING = _names("generate_subscripts regexp_split_to_table unlist unnest")

CLOCKS = {
    "now": "{}",
    "current_timestamp": "{}",
    "get_current_timestamp": "{}",
    "transaction_timestamp": "{}",
    "current_date": "CAST({} AS DATE)",
    "today": "CAST({} AS DATE)",
    "localtimestamp": "CAST({} AS TIMESTAMP)",
    "current_localtimestamp": "CAST({} AS TIMESTAMP)",
}
"""Each spelling of the present, in terms of one instant."""

BARE_FUNCTIONS = {
    "current_time": "get_current_time",
    "current_timestamp": "get_current_timestamp",
    "localtime": "current_localtime",
    "localtimestamp": "current_localtimestamp",
    **{word: word for word in _names("current_catalog current_date current_role current_schema current_user")},
    **{word: word for word in _names("session_user user")},
}
"""Words that call a function without parentheses, unless a column or an alias has their name."""

FUNCTION_SCHEMAS = _names("information_schema main pg_catalog system")
"""Before the name of a function these say where it is. Any other word there is its first argument."""

TABLE_READERS = _names("histogram histogram_values pragma_show pragma_table_info query query_table")
"""Table functions that are given the name of a table, or a query, as an argument."""

NAMES_IN_SOURCES = _names("""
    analyse analyze anti asc asof asymmetric at authorization binary both by cast check collate collation column
    concurrently constraint default deferrable desc describe do end foreign freeze full group initially isnull lambda
    leading left limit natural offset order overlaps pivot pivot_longer pivot_wider placing primary references right
    semi show similar some symmetric table to trailing unique unpack unpivot variadic verbose window
""")
"""Words that DuckDB reserves, and that a source takes as names without quotes where nothing else can be meant."""

RESERVED = _names("""
    all alter analyse analyze and anti any array as asc asof asymmetric at authorization between binary both by case
    cast check collate collation column columns concurrently connect_by_root constraint create cross current_catalog
    current_date current_time current_timestamp current_user default deferrable desc describe distinct do drop else
    end except false fetch for force foreign freeze from full generated glob grant group having if ilike in initially
    inner insert install intersect interval into is isnull join lambda lateral leading left like limit localtime
    localtimestamp map natural not notnull null offset on only or order outer overlaps partitioned_by pivot
    pivot_longer pivot_wider placing positional primary qualify references regexp returning revoke right rlike
    rollback select semi session_user show similar some struct summarize symmetric table tablesample then to trailing
    true try_cast tuple uncache union unique unpack unpivot using values variadic verbose when where window with xor
""")
"""Words that DuckDB, or the parser for Spark, takes as names only in quotes."""
