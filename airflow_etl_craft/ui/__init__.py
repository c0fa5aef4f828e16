"""The Loads tab in Airflow's UI."""
