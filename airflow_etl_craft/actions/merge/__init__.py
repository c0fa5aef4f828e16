"""The merges: check the SELECT's rows, compare them with the table's, and write what differs."""

from airflow_etl_craft.actions.merge.scd1 import Scd1Merge
from airflow_etl_craft.actions.merge.scd2 import Scd2Merge
from airflow_etl_craft.actions.merge.scd2_feed import Scd2FeedMerge

__all__ = ["Scd1Merge", "Scd2FeedMerge", "Scd2Merge"]
