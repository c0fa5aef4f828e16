import os
import random
import tempfile
from collections import defaultdict

import pytest

from tests.support import servers


def pytest_configure(config):
    config.addinivalue_line("markers", "one_of(group): unless --thorough, the seed chooses one test of this group")


def pytest_collection_modifyitems(config, items):
    if config.getoption("thorough"):
        return
    groups = defaultdict(list)
    for item in items:
        if mark := item.get_closest_marker("one_of"):
            groups[mark.args[0]].append(item)
    left_out = []
    for name, group in groups.items():
        chosen = random.Random(f"{config.getoption('sample_seed')} {name}").choice(group)
        left_out += [item for item in group if item is not chosen]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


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
