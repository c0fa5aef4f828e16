"""Runs tasks and commands with whichever copy of the package is first on the path.

As a script it takes one JSON request a line. It runs with old releases, so it uses only their public names.
"""

import json
import os
import sys
import traceback
from unittest import mock

import pendulum
from airflow.sdk import DAG

import airflow_etl_craft
from airflow_etl_craft import operators
from airflow_etl_craft.testing import LocalRun


def run_task(operator, run_id, run_after, arguments, instances=None):
    operator = getattr(operators, operator)
    with DAG("dag"):
        task = operator.partial(**arguments).expand_kwargs(instances) if instances else operator(**arguments)
    return LocalRun(run_id, pendulum.parse(run_after)).execute(task)


def run_command(words):
    from airflow.cli.cli_parser import get_parser

    arguments = get_parser().parse_args(words)
    with mock.patch.dict(os.environ):
        arguments.func(arguments)


def perform(request):
    return run_command(**request) if "words" in request else run_task(**request)


def serve(replies):
    print(json.dumps(airflow_etl_craft.__file__), file=replies, flush=True)
    for line in sys.stdin:
        connections, request = json.loads(line)
        os.environ.update(connections)
        failure = None
        try:
            perform(request)
        except Exception, SystemExit:
            failure = traceback.format_exc()
        print(json.dumps(failure), file=replies, flush=True)


if __name__ == "__main__":
    # Airflow logs to standard output, so keep that pipe for the replies and send the rest to standard error.
    with os.fdopen(os.dup(1), "w") as pipe:
        os.dup2(2, 1)
        serve(pipe)
