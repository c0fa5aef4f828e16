"""Airflow operators that turn a SELECT into a safe, repeatable table load.

Provider discovery imports this module, so it must not import Airflow.
"""

from airflow_etl_craft.shared import SharedOptions

__all__ = ["SharedOptions", "__version__"]
__version__ = "0.2.0.dev0"
