"""Watermarks: taking only the rows that earlier runs have not covered. docs/incremental.md describes them."""
