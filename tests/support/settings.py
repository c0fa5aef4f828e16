"""Settings that real servers have and a new one lacks, and the part of the conformance suite that runs under each."""

from dataclasses import dataclass, field

DEFAULT = "default"


@dataclass(frozen=True)
class Setting:
    server: str  # a name in servers.STARTERS
    proof: str  # a condition in SQL that is true only while the setting is in force
    connection: dict = field(default_factory=dict)  # laid over the server's Airflow connection
    unfit: tuple = ()  # tests that make no sense under it


def _session(assignments):
    return {"extra": {"init_command": f"SET {assignments}"}}


def _unusual_session(server):
    """Three settings at once, since none hides what another breaks."""
    return Setting(
        server,
        "FIND_IN_SET('ANSI_QUOTES', @@sql_mode) AND @@sql_safe_updates AND DATABASE() IS NULL",
        {"schema": None, **_session("sql_mode = CONCAT(@@sql_mode, ',ANSI_QUOTES'), sql_safe_updates = ON")},
        unfit=("test_a_bare_name_is_in_the_default_schema", "test_a_dry_create_or_setup_makes_nothing"),
    )


SETTINGS = {
    "postgres": {
        "published": Setting(
            "postgres", "EXISTS (SELECT FROM pg_publication WHERE puballtables)", {"schema": "published"}
        ),
        "current": Setting("current_postgres", "current_setting('server_version_num')::integer >= 180000"),
    },
    "mysql": {
        "invisible_keys": Setting(
            "mysql", "@@sql_generate_invisible_primary_key", _session("sql_generate_invisible_primary_key = ON")
        ),
        "required_keys": Setting("mysql", "@@sql_require_primary_key", _session("sql_require_primary_key = ON")),
        "unusual_session": _unusual_session("mysql"),
    },
    "mariadb": {
        "required_keys": Setting("mariadb_requiring_keys", "@@innodb_force_primary_key"),
        "unusual_session": _unusual_session("mariadb"),
    },
}
NAMES = [DEFAULT, *dict.fromkeys(name for settings in SETTINGS.values() for name in settings)]

# Conformance tests by file, each with the actions to run it for. No actions means every case of the test.
CORE = {
    "test_adopt": {
        "test_the_command_in_the_refusal_makes_the_table_loadable": ("append", "scd2"),
        "test_a_created_table_can_grow_into_history": (),
    },
    "test_change_detection": {"test_hashes_are_the_same_on_every_warehouse": ()},
    "test_checks_and_dry_runs": {
        "test_failed_checks_are_all_listed_and_change_nothing": ("scd1",),
        "test_a_dry_run_counts_like_a_real_one_and_changes_nothing": ("create", "overwrite", "scd2"),
    },
    "test_columns": {"test_a_new_column_needs_schema_evolution": ("append", "scd2")},
    "test_create_and_drop": {
        "test_create_replaces_shape_and_rows": (),
        "test_views_keep_working_or_are_named": (),
        "test_an_index_is_kept_or_named": (),
        "test_drop_removes_what_this_run_created": (),
    },
    "test_feeds": {"test_scd1_deletes_hold_until_a_newer_row": (), "test_scd2_slots_late_rows_into_history": ()},
    "test_ledger": {"test_a_load_is_recorded_with_its_counts": ("create", "scd2")},
    "test_old_runs": {
        "test_rewrite_history_undoes_a_delete_tasks_false_deletion": (),
        "test_an_old_full_refresh_keeps_a_key_that_a_later_run_saw_unchanged": (),
    },
    "test_merges": {
        "test_scd1_updates_in_place_and_stamps_only_what_it_writes": (),
        "test_scd2_keeps_every_version_in_order": (),
        "test_soft_delete_spares_closed_history_and_hard_delete_removes_it": (),
    },
    "test_overwrite_and_append": {
        "test_overwrite_replaces_the_rows_and_keeps_views": (),
        "test_append_replaces_only_its_own_batch": (),
        "test_full_refresh_removes_everything_first": ("scd1",),
    },
    "test_watermarks": {"test_a_rerun_covers_its_own_range_and_keeps_what_the_source_has_purged": ("append",)},
    "test_rejected_rows": {"test_a_bad_row_is_set_aside_and_a_retry_replaces_it": ("scd1",)},
    "test_views": {"test_a_view_is_made_and_replaced_whatever_its_columns_become": ()},
    "test_drift": {"test_a_wider_number_widens_the_column": ("scd1",)},
    "test_managed_sources": {"test_audit_prefix_keeps_names_apart_and_later_loads_find_it": ("create", "scd2")},
    "test_shared_tables": {"test_a_writer_touches_only_its_own_rows": ("overwrite", "scd2")},
}


def is_core(item):
    actions = CORE.get(item.path.stem, {}).get(item.originalname)
    return actions is not None and (not actions or any(value in actions for value in item.callspec.params.values()))
