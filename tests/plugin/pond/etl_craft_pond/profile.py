from tests.support.warehouses import DuckDB


class PondProfile(DuckDB):
    capabilities = (
        "case_insensitive_collation",
        "column_defaults",
        "direct_inserts",
        "direct_joins",
        "indexes",
        "locks",
    )
