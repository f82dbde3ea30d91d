"""Those tests of every database's sink whose SQL MySQL takes too. Here, the fixture `store` is a database of MySQL."""

# ruff: noqa: F401

from tests.connectors.database.test_changes import (
    test_a_table_with_only_our_key_is_bare,
    test_changes_delete_then_update_and_insert,
    test_changes_to_a_table_that_is_gone_are_a_conflict,
    test_changes_widen_a_column_that_replace_would_have_kept,
    test_our_own_key_follows_the_rows,
    test_rows_swap_their_values_of_a_primary_key_that_is_not_the_key_of_the_changes,
    test_the_table_is_read_back_by_ranges_of_its_keys,
)
from tests.connectors.database.test_checkpoints import (
    test_a_checkpoint_can_be_set_before_the_first_load,
    test_a_dropped_table_has_no_checkpoint_even_when_made_again,
    test_rows_checkpoint_and_ledger_are_committed_together,
    test_the_new_ledger_may_be_read_from_the_stored_one,
    test_what_keeps_and_what_removes_a_checkpoint,
)
from tests.connectors.database.test_modes import (
    test_delete_insert_replaces_the_rows_that_share_the_keys,
    test_keys_and_values_are_compared_exactly_whatever_the_collation,
    test_merge_of_keys_alone_inserts_what_is_missing,
    test_merge_takes_columns_named_like_its_own,
    test_merge_updates_inserts_and_leaves_unchanged_rows_alone,
    test_scd2_makes_a_version_only_for_a_change,
)
from tests.connectors.database.test_only_its_rows import (
    test_a_table_that_a_sink_made_takes_any_new_schema,
    test_generated_columns_are_left_to_the_database,
    test_replace_with_one_column_fewer_keeps_the_key,
)
from tests.connectors.database.test_schema_changes import (
    test_a_column_widens_when_a_value_needs_it_and_all_else_stays,
    test_an_empty_table_keeps_the_types_that_its_owner_chose,
    test_each_mode_counts_its_rows,
    test_keys_still_match_after_their_decimals_have_widened,
    test_replace_reports_what_changed_or_refuses_it,
)
from tests.connectors.database.test_writing import (
    test_a_value_that_the_column_would_change_is_refused,
    test_an_error_in_the_rows_passes_through_and_changes_nothing,
    test_columns_are_matched_by_name_added_and_left_null,
    test_dates_out_of_range_are_kept_or_refused,
    test_replace_keeps_an_unchanged_table_and_its_indexes,
    test_replace_takes_the_new_schema_and_views_go_on_working,
)
