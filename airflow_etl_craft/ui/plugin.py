"""Adds a Loads tab to each DAG's page.

Only static files are served here. The page asks Airflow's REST API for the results, as the signed-in user.
"""

from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

_PREFIX = "/etl-craft"


@cache
def _files() -> Any:
    from starlette.staticfiles import StaticFiles

    return StaticFiles(directory=Path(__file__).parent / "static")


async def _serve(scope: Any, receive: Any, send: Any) -> None:
    # Every task's process loads plugins too, so the web framework is imported only on a request.
    await _files()(scope, receive, send)


class EtlCraftPlugin(AirflowPlugin):
    name = "etl_craft"
    fastapi_apps = [{"app": _serve, "url_prefix": _PREFIX, "name": "ETL Craft"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Loads",
            "destination": "dag",
            "url_route": "loads",
            "href": urlsplit(conf.get("api", "base_url", fallback="/")).path.rstrip("/")
            + f"{_PREFIX}/loads.html?dag_id={{DAG_ID}}",
        }
    ]
