import os
import tempfile

import pytest

from tests.support import servers


@pytest.fixture(scope="package")
def cluster(server):
    from tests.airflow.cluster import Cluster

    folder = tempfile.mkdtemp(prefix="cluster-", dir=os.environ["ETL_CRAFT_TEST_FOLDER"])
    cluster = Cluster(folder, server("postgres"))
    try:
        cluster.start()
        yield cluster
    finally:
        servers.stop_all(folder)
