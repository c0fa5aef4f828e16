"""Work is the time to evaluate the model, which leaves out planning, state and closing."""

import os
import time

os.environ["SQLMESH__DISABLE_ANONYMIZED_ANALYTICS"] = "true"
os.environ["MAX_FORK_WORKERS"] = "1"

from sqlmesh import Context
from sqlmesh.core.snapshot.evaluator import SnapshotEvaluator


def load(project, first, execution_time):
    spent, evaluate = [], SnapshotEvaluator.evaluate

    def timed(*args, **kwargs):
        started = time.perf_counter()
        result = evaluate(*args, **kwargs)
        spent.append(time.perf_counter() - started)
        return result

    SnapshotEvaluator.evaluate = timed
    context = Context(paths=project)
    if first:
        context.plan(auto_apply=True, no_prompts=True, skip_tests=True, execution_time=execution_time)
    else:
        context.run(execution_time=execution_time, skip_janitor=True)
    context.close()
    [seconds] = spent
    return seconds
