"""The instances of a mapped task. Airflow itself resolves only the one that is running."""

import itertools
from collections.abc import Mapping
from typing import Any

from airflow.sdk import XComArg

# One instance's arguments: those written in the DAG, and those that came out of XComs.
type Expansion = tuple[dict[str, Any], dict[str, Any]]


def expansions(spec: Any, context: Any) -> list[Expansion]:
    """List each instance's arguments, in map order."""
    if isinstance(spec, XComArg):
        return [({}, dict(kwargs)) for kwargs in spec.resolve(context)]
    if not isinstance(spec, Mapping):
        return [({}, dict(k.resolve(context))) if isinstance(k, XComArg) else (dict(k), {}) for k in spec]
    choices = [value.resolve(context) if isinstance(value, XComArg) else value for value in spec.values()]
    instances = []
    for chosen in itertools.product(*(c.items() if isinstance(c, Mapping) else c for c in choices)):
        named = dict(zip(spec, chosen, strict=True))
        final = {name: named.pop(name) for name in spec if isinstance(spec[name], XComArg)}
        instances.append((named, final))
    return instances
