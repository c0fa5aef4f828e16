"""Every type that a column can have, and every pair of them: exact, or refused.

A test that takes `type_` runs for each of its warehouse's types.
"""

import itertools
import random
import re
from contextlib import suppress

import pytest

from airflow_etl_craft.errors import DataError, DefinitionError, LoadError
from tests.support.meanings import is_text, meanings
from tests.support.tables import Table, counts, day, run_of
from tests.support.type_samples import POSTGRES_OWN_TYPES
from tests.support.warehouses import MySQL

STAGED = {"checks": {"which stages the SELECT": "1 = 1"}}
# Unless --thorough, each warehouse tries so many conversions.
CONVERSIONS_SAMPLED = 150
CONVERSIONS_SAMPLED_ON_TRINO = 8


class Samples:
    """A table of one type's sample values, numbered by n."""

    def __init__(self, wh, type_, name="samples"):
        self.wh, self.type, self.name = wh, type_, Table(wh, name).name
        values = wh.samples(wh.name)[type_]
        if not isinstance(wh, MySQL):  # MySQL has few casts, but converts as it inserts
            values = [f"CAST({value} AS {type_.split(' COLLATE')[0]})" for value in values]
        rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
        wh.sql(f"CREATE TABLE {self.name} (n integer, val {type_})", f"INSERT INTO {self.name} VALUES {rows}")
        self.texts = texts(wh, self.name, type_)

    def pairs(self, value):
        """Spell a SELECT with a key for each pair of the first few values, holding the pair's first or second."""
        return (
            f"SELECT 10 * one.n + other.n AS id, {value}.n, {value}.val "
            f"FROM {self.name} AS one, {self.name} AS other WHERE one.n < 6 AND other.n < 6"
        )


def texts(wh, table, type_, where="1 = 1"):
    """Read a table's values as text by n, with the warehouse's own functions."""
    if wh.name == "trino":
        spelled = (
            "json_format(CAST(val AS json))" if type_.startswith(("array", "map", "row")) else "CAST(val AS varchar)"
        )
        spelled = {
            "varbinary": "to_hex(val)",
            "real": "CAST(val * 1e0 AS varchar)",
        }.get(type_, spelled)
    elif isinstance(wh, MySQL):
        is_bytes = re.search("binary|blob|geom|point|line|poly|vector", type_)
        number = "val + 0" if type_.startswith("bit") else "CAST(val AS DOUBLE)" if type_ == "float" else "val"
        spelled = "HEX(val)" if is_bytes else f"CAST({number} AS CHAR)"
    else:
        spelled = {"bpchar": "CONCAT(val)", "money": "val::numeric::text"}.get(type_, "CAST(val AS varchar)")
    return dict(wh.sql(f"SELECT n, {spelled} FROM {table} WHERE {where}"))


@pytest.fixture(autouse=True)
def own_types(wh):
    wh.create_schema()
    for statement in POSTGRES_OWN_TYPES if wh.name == "postgres" else ():
        with suppress(Exception):  # another test has made it
            wh.sql(statement)


@pytest.mark.only("duckdb", "postgres", "trino")  # MySQL has no catalog of types
def test_the_samples_cover_the_catalog(wh):
    query, not_for_columns = {
        "duckdb": ("SELECT logical_type FROM duckdb_types()", "NULL|TYPE|LIST|ARRAY"),  # the last two are spelt []
        "postgres": (
            "SELECT format_type(oid, NULL) FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace "
            "AND typtype IN ('b', 'r', 'm') AND typcategory NOT IN ('A', 'Z')",
            "gtsvector|pg_node_tree|pg_ndistinct|pg_dependencies|pg_mcv_list|pg_brin.*|regdatabase",
        ),
        "trino": (
            "SELECT type_name FROM system.jdbc.types",
            "(?i)tinyint|smallint|char|json.*|unknown|interval.*|time with time zone|ipaddress|color|function"
            "|.*digest|.*hyperloglog|.*regexp|codepoints|likepattern",  # Iceberg has none of these
        ),
    }[wh.name]
    covered = {re.sub(r"\(.*?\)", "", type_) for type_ in wh.samples(wh.name)}
    assert {name for (name,) in wh.sql(query) if not re.fullmatch(not_for_columns, name)} <= covered


@pytest.mark.sampled
def test_values_load_exactly_and_every_change_is_seen(wh, type_):
    samples = Samples(wh, type_)
    every_change_is_seen(Table(wh, "straight"), samples, {})
    if wh.name in ("duckdb", "postgres"):  # the others always stage
        every_change_is_seen(Table(wh, "staged"), samples, STAGED)


def every_change_is_seen(t, samples, route):
    wh, type_ = t.wh, samples.type
    size = min(6, len(samples.texts))
    compared = {"merge_compare_columns": "val", **route}
    t.start("scd2", samples.pairs("one"), **compared)
    assert counts(t.load("scd2", samples.pairs("one"), **compared)) == {"unchanged": size**2}
    assert t.load("scd2", samples.pairs("other"), **compared)["updated_rows"] == size**2 - size
    assert texts(wh, t.name, type_) == {n: samples.texts[n] for n in range(size)}
    assert len(set(t.rows("hash_key"))) == len(set(t.rows("n, hash_key"))) == size
    with pytest.raises(DataError, match="differing rows for one key"):
        t.load("scd2", f"SELECT 0 AS id, 0 AS n, val FROM {samples.name} WHERE n < 2", **route)


@pytest.mark.sampled
def test_different_values_are_different_keys(t, wh, type_):
    samples = Samples(wh, type_)
    select, size = f"SELECT n, val FROM {samples.name}", len(samples.texts)
    try:
        t.start("scd1", f"{select} WHERE n = 0", merge_key="val")
    except DefinitionError:
        assert wh.name == "postgres"
        with pytest.raises(Exception, match="no default operator class"):
            wh.sql(f"CREATE INDEX ON {samples.name} (val)")
        return
    repeated = f"{select}, (SELECT 0 AS copy UNION ALL SELECT 1) AS copies WHERE copy = 0 OR n = 1"
    assert counts(t.load("scd1", repeated, merge_key="val")) == {"inserted": size - 1, "unchanged": 1, "duplicate": 1}
    assert counts(t.load("scd1", select, merge_key="val")) == {"unchanged": size}
    t.load("delete", f"{select} WHERE n = 1", merge_key="val", hard_delete=True)
    assert texts(wh, t.name, type_) == {n: text for n, text in samples.texts.items() if n != 1}


@pytest.mark.sampled
def test_values_and_keys_stay_exact_in_an_older_run(t, wh, type_):
    samples = Samples(wh, type_)
    size = min(6, len(samples.texts))
    t.set_up("scd2", samples.pairs("one"))
    for number, value in ((1, "one"), (3, "one"), (2, "other")):
        dated = {"effective_at": day(number), "merge_compare_columns": "val", "delete_missing": True}
        result = t.load("scd2", samples.pairs(value), run_of(number), **dated)
    assert result["inserted_rows"] == 2 * (size**2 - size)
    for start in (2, 3):
        slotted = f"valid_from = {wh.value(day(start), 'instant')}"
        assert texts(wh, t.name, type_, slotted) == {n: samples.texts[n] for n in range(size) if size > 1}

    by_key, select = Table(wh, "by_key"), f"SELECT n, val FROM {samples.name}"
    by_key.start("append", f"{select} WHERE n = 0", run_of(3))
    try:
        by_key.load("delete", f"{select} WHERE n = 1", run_of(2), merge_key="val", hard_delete=True)
    except DefinitionError:  # the type has no =, so it cannot be a key
        with pytest.raises(Exception, match="operator does not exist"):
            wh.sql(f"SELECT val = val FROM {samples.name}")
        return
    by_key.load("append", f"{select} WHERE n > 0", run_of(1))
    assert texts(wh, by_key.name, type_) == {n: text for n, text in samples.texts.items() if n != 1}


@pytest.mark.sampled
def test_a_sequence_sorts_as_the_warehouse_sorts_it(t, wh, type_):
    samples = Samples(wh, type_)
    ranking = f"SELECT n, DENSE_RANK() OVER (ORDER BY val) FROM {samples.name} WHERE n < 6 AND NOT val > val"
    at_once = Table(wh, "at_once")
    for table in (t, at_once):
        table.set_up("scd1", samples.pairs("one"))
    try:
        rank = dict(wh.sql(ranking))
    except Exception:
        with pytest.raises(LoadError):
            t.start("scd1", f"{samples.pairs('one')} UNION ALL {samples.pairs('other')}", sequence_column="val")
        return
    at_once.start("scd1", f"{samples.pairs('one')} UNION ALL {samples.pairs('other')}", sequence_column="val")
    for batch in ("one", "other"):
        t.start("scd1", samples.pairs(batch), sequence_column="val")
    winners = dict(t.rows("id, n"))
    assert winners == dict(at_once.rows("id, n"))
    for one, other in itertools.product(rank, rank):
        assert winners[10 * one + other] == winners[10 * other + one], "the order of arrival must not matter"
        assert rank[winners[10 * one + other]] == max(rank[one], rank[other])


def converts(wh, source, to):
    """Tell whether the warehouse has a conversion. MySQL tries any."""
    try:
        return isinstance(wh, MySQL) or wh.sql(f"SELECT CAST(val AS {to}) FROM {source.name} WHERE 1 = 0") == []
    except Exception:
        return False


def assert_exact(wh, source, n, t, to):
    [stored] = texts(wh, t.name, to, f"n = {n}").values()
    selected = source.texts[n]
    (family, values), (stored_family, stored_values) = meanings(selected, source.type), meanings(stored, to)
    story = f"{source.type} {selected!r} was stored in {to} as {stored!r}"
    if (is_text(source.type) and is_text(to)) or ("zerofill" in to and stored == selected):
        assert stored == selected, story
    elif family and stored_family and (family == stored_family or is_text(source.type)):
        assert values & stored_values, story
    else:  # such as a date in an integer: it must at least be possible to get the value back
        back = Table(wh, "back").name
        value = "val" if isinstance(wh, MySQL) else f"CAST(val AS {source.type.split(' COLLATE')[0]})"
        wh.sql(f"DROP TABLE IF EXISTS {back}", f"CREATE TABLE {back} (n integer, val {source.type})")
        wh.sql(f"INSERT INTO {back} SELECT n, {value} FROM {t.name} WHERE n = {n}")
        assert texts(wh, back, source.type) == {n: selected}, story


@pytest.mark.timeout(0)
@pytest.mark.parametrize("part", [pytest.param(0, marks=pytest.mark.unsampled), 1, 2, 3])
def test_a_converted_value_loads_exactly_or_is_refused(request, wh, part):
    types = wh.samples(wh.name)
    if not types:
        pytest.skip("the profile has no samples")
    trials = [(source, to, n) for source in types for to in types if to != source for n in range(len(types[source]))]
    random.Random(request.config.getoption("sample_seed")).shuffle(trials)
    sampled = CONVERSIONS_SAMPLED_ON_TRINO if wh.name == "trino" else CONVERSIONS_SAMPLED
    wanted = None if request.config.getoption("thorough") else sampled // 4
    sources, targets, possible, outcomes, faults = {}, {}, {}, [], []
    for source, to, n in trials:
        if list(types).index(to) % 4 != part or (wanted and len(outcomes) >= wanted and len(set(outcomes)) == 2):
            continue
        if source not in sources:
            sources[source] = Samples(wh, source, f"source_{len(sources)}")
        if (source, to) not in possible:
            possible[source, to] = converts(wh, sources[source], to.split(" COLLATE")[0])
        if not possible[source, to]:
            continue
        if to not in targets:
            targets[to] = Table(wh, f"target_{len(targets)}")
            targets[to].define("scd1", f"n integer, val {to}", key="n")
        t, select = targets[to], f"SELECT n, val FROM {sources[source].name} WHERE n = {n}"
        try:
            t.load("scd1", select, merge_key="n", full_refresh=True, **wh.in_tokyo())
        except LoadError:
            outcomes.append("refused")
            continue
        outcomes.append("loaded")
        try:
            assert_exact(wh, sources[source], n, t, to)
            assert counts(t.load("scd1", select, merge_key="n", **wh.in_tokyo())) == {"unchanged": 1}
        except Exception as fault:  # so that one long run shows them all
            faults.append(f"{source} to {to}, sample {n}: {fault}".splitlines()[0])
    assert not faults, "\n".join(faults)
    assert set(outcomes) == {"loaded", "refused"}
