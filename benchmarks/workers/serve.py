"""Runs one contender's loads in its own Python environment: `python serve.py NAME`.

It imports the contender once, then forks for each JSON request on stdin and answers with the seconds of work.
"""

import importlib
import json
import os
import sys
import traceback

replies = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)
worker = importlib.import_module(f"with_{sys.argv[1]}")

for line in sys.stdin:
    if os.fork() == 0:
        try:
            print(json.dumps({"seconds": worker.load(**json.loads(line))}), file=replies)
        except BaseException:
            print(json.dumps({"error": traceback.format_exc()}), file=replies)
        os._exit(0)
    os.wait()
