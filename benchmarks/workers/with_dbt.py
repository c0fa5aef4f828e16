"""Work is dbt's own execution time for the node, which leaves out parsing the project and closing."""

import os

os.environ["DBT_SEND_ANONYMOUS_USAGE_STATS"] = "false"

from dbt.cli.main import dbtRunner


def load(project, command):
    outcome = dbtRunner().invoke([command, "--quiet", "--project-dir", project, "--profiles-dir", project])
    if not outcome.success:
        raise outcome.exception or RuntimeError(outcome.result[0].message)
    return outcome.result[0].execution_time
