"""Running loads in other processes."""

import multiprocessing
import traceback

FORK = multiprocessing.get_context("fork")


def in_parallel(*jobs):
    """Run each job in its own process, all from the same moment, and return what they return."""
    start, outcomes = FORK.Barrier(len(jobs)), FORK.Queue()

    def run(place, job):
        start.wait()
        try:
            outcomes.put((place, job(), None))
        except BaseException:
            outcomes.put((place, None, traceback.format_exc()))

    processes = [FORK.Process(target=run, args=pair, daemon=True) for pair in enumerate(jobs)]
    for process in processes:
        process.start()
    finished = sorted(outcomes.get(timeout=550) for _ in jobs)
    for process in processes:
        process.join()
    failures = [failure for _, _, failure in finished if failure]
    assert not failures, failures[0]
    return [result for _, result, _ in finished]
