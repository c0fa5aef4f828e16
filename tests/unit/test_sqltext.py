import pytest

from airflow_etl_craft.sqltext import Condition, Order, Select, name_parts, tables_in


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("postgres", "SELECT $x$ ; ) $x$, E'\\';', '\\' AS a"),
        ("postgres", "SELECT * FROM t FOR UPDATE"),
        ("postgres", "SELECT a <<<->>> b ORDER ORDER FROM t, 'insert' INTO"),  # sqlglot cannot parse it
        ("mysql", "SELECT 'it\\'s;', INSERT('abc', 1, 1, 'x') # ; )"),
        ("duckdb", "UNPIVOT t ON a, b INTO NAME k VALUE v"),
        ("duckdb", "FROM t SELECT * REPLACE (1 AS a)"),
    ],
)
def test_a_select_is_kept_as_written(dialect, sql):
    assert Select.read(sql, None, dialect).text == sql


def test_only_the_ends_of_a_select_are_cut():
    assert Select.read("\ufeff;WITH é AS (SELECT ';') TABLE é ; -- end", None, "postgres").text == (
        "WITH é AS (SELECT ';') TABLE é "
    )


@pytest.mark.parametrize(
    ("where", "only_equalities"),
    [
        ("day = DATE '2027-01-04' AND \"Client\" = -7", True),
        ("a = 1 OR a = 2", False),
        ("a = b", False),
        ("a = 1 + b", False),
        ("a >= 1", False),
    ],
)
def test_only_equalities_are_taken_to_be_disjoint(where, only_equalities):
    assert Condition.read(where, "postgres", "where").only_equalities is only_equalities


def test_order_terms_put_nulls_last_unless_told():
    spelled = Order.read("f(a, b) desc, c NULLS FIRST", "postgres").spelled
    assert spelled == "(f(a, b)) IS NULL ASC, f(a, b) DESC, (c) IS NULL DESC, c ASC"


def test_names_and_tables():
    assert name_parts('a . "b.""c".`d`') == [("a", False), ('b."c', True), ("d", True)]
    sql = 'WITH c AS (SELECT 1 FROM s."T") SELECT * FROM c, u /* note */ AS x, generate_series(1, 2)'
    assert sorted(tables_in(sql, "postgres")) == ['s."T"', "u"]
