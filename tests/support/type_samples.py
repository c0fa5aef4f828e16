"""For each type that a column can have, SQL for some different values. The first two are the easiest to confuse."""


def quoted(*texts):
    return ["'" + text.replace("'", "''") + "'" for text in texts]


def integers(bits, *, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    return quoted(str(high), str(high - 1), str(low), "1", "10", "9")


LONG = "x" * 1100
WORDS = quoted("a", "A", "a ", "", "é", "🙂")
TEXTS = WORDS + quoted(
    *("1234", "01234", "1.50", "1.239", "0.1", "1e3", "9007199254740993", "0.1234567890123456789012345", "-1", "NaN"),
    *("2027-01-04", "2027-01-04 10:00:00", "2027-01-04 10:00:00+05:00", "2027-01-04 10:00:00.1234567", "2027-02-30"),
    *("10:00:00.5", "true", '{"a": 1}', '{"a": 1, "a": 2}', "[1.00000000000000000001]", "[1.5]", "b,a"),
)
DECIMALS = quoted("1.25", "1.26", "-0.50", "100.00")
WIDE_DECIMALS = quoted("0.100000000000000001", "0.1", "12345678901234567890.5", "7")
REALS = quoted("1.0000001", "1", "0.1", "-3.4e38", "16777216")
DOUBLES = quoted("0.30000000000000004", "0.3", "7", "1e300", "9223372036854775808", "-0.5")
NOT_FINITE = quoted("NaN", "Infinity")
DATES = quoted("2027-01-04", "2027-01-05", "1600-02-29", "9999-12-31")
SECONDS = quoted("2027-01-04 00:00:00", "2027-01-04 00:00:01", "2027-01-04 23:59:59")
MICROSECONDS = quoted("2027-01-04 10:00:00.123456", "2027-01-04 10:00:00.123457", "2027-01-04 00:00:00")
NANOSECONDS = quoted("2027-01-04 10:00:00.123456100", "2027-01-04 10:00:00.123456200", "2027-01-04 00:00:00")
INSTANTS = quoted("2027-01-04 10:00:00+01:00", "2027-01-04 10:00:00+00:00", "2027-01-04 00:00:00.000001+00:00")
TIMES = quoted("10:00:00.000001", "10:00:00", "23:59:59")
ZONED_TIMES = quoted("10:00:00+01", "09:00:00+00", "23:00:00+00")
INTERVALS = quoted("30 days", "1 month", "720 hours", "1 second")
UUIDS = quoted("00000000-0000-1000-8000-00000000000a", "ffffffff-0000-1000-8000-000000000001")
DOCUMENTS = quoted('{"a": "x"}', '{"a": "X"}', "1.239", "7", '"7"', "null", "9007199254740993", "[1.5]")

DUCKDB = {
    "BOOLEAN": ["TRUE", "FALSE"],
    **{name: integers(8 << n) for n, name in enumerate(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"))},
    **{
        name: integers(8 << n, signed=False)
        for n, name in enumerate(("UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT", "UHUGEINT"))
    },
    "BIGNUM": integers(200),
    "DECIMAL(5,2)": DECIMALS,
    "DECIMAL(38,18)": WIDE_DECIMALS,
    "FLOAT": REALS + NOT_FINITE,
    "DOUBLE": DOUBLES + NOT_FINITE,
    "VARCHAR": TEXTS,
    "VARCHAR COLLATE NOCASE": WORDS,
    "ENUM('b', 'B', 'a', '1234')": quoted("b", "B", "a", "1234"),
    "BLOB": quoted("a", r"a\x00", r"\xFF", ""),
    "BIT": quoted("01", "1", "10"),
    "DATE": DATES,
    "TIME": TIMES,
    "TIME_NS": quoted("10:00:00.000000001", "10:00:00"),
    "TIME WITH TIME ZONE": ZONED_TIMES,
    "TIMESTAMP": MICROSECONDS,
    "TIMESTAMP_S": SECONDS,
    "TIMESTAMP_MS": quoted("2027-01-04 10:00:00.123", "2027-01-04 10:00:00.124"),
    "TIMESTAMP_NS": NANOSECONDS,
    "TIMESTAMP WITH TIME ZONE": INSTANTS,
    "TIMESTAMPTZ_NS": [f"{value} || '+00'" for value in NANOSECONDS],
    "INTERVAL": INTERVALS,
    "UUID": UUIDS,
    "JSON": [*quoted('{"a":1}', '{"a": 1}'), *DOCUMENTS],
    "GEOMETRY": quoted("POINT(1 2)", "POINT(1 2.0000000000000004)"),
    "VARIANT": ["1", "'1'", "DATE '2027-01-04'", "'2027-01-04'", "{'a': 1}", "{'a': '1'}"],
    "UNION(n INTEGER, t VARCHAR)": ["union_value(n := 1)", "union_value(t := '1')"],
    "INTERVAL[]": quoted("[30 days]", "[1 month]", "[NULL]", "[]"),
    "VARCHAR[]": ["['a, b']", "['a', 'b']", "['NULL']", "[NULL]", "['A', 'b']"],
    "DOUBLE[2]": quoted("[1.5, 2]", "[1.25, 2]"),
    "INTEGER[]": quoted("[1, NULL]", "[1]", "[1, 2]"),
    "MAP(VARCHAR, INTERVAL)": ["MAP {'a': '30 days'}", "MAP {'a': '1 month'}"],
    "STRUCT(a INTERVAL, b INTEGER)": ["{'a': '30 days', 'b': NULL}", "{'a': '1 month', 'b': NULL}"],
    "STRUCT(a INTERVAL)": ["{'a': '30 days'}", "{'a': NULL}"],
    "TUPLE(INTERVAL, INTEGER)": ["ROW('30 days', 1)", "ROW('1 month', 1)"],
}

_RANGES = {
    "int4": ("[1,2)", "[1,3)"),
    "int8": ("[1,2)", "[1,3)"),
    "num": ("[1,2)", "[1,2]"),
    "ts": ("[2027-01-04,)", "(2027-01-04,)"),
    "tstz": ("[2027-01-04,)", "(2027-01-04,)"),
    "date": ("[2027-01-04,)", "(2027-01-04,)"),
}
POSTGRES = {
    "boolean": ["TRUE", "FALSE"],
    **{name: integers(16 << n) for n, name in enumerate(("smallint", "integer", "bigint"))},
    "numeric": [*WIDE_DECIMALS, *NOT_FINITE],
    "numeric(5,2)": DECIMALS,
    "money": DECIMALS,
    "real": REALS + NOT_FINITE,
    "double precision": DOUBLES + NOT_FINITE,
    "text": [*TEXTS, *quoted(LONG + "a")],
    'text COLLATE "und-x-icu"': WORDS,
    "citext": WORDS,
    "name": WORDS,
    "character varying(3)": WORDS,
    "character(3)": quoted("a", "A", " a"),
    "bpchar": quoted("a", "a ", "A"),
    '"char"': quoted("a", "A"),
    "refcursor": WORDS,
    "bytea": quoted("a", r"a\000", r"\377", ""),
    "bit(3)": quoted("001", "100"),
    "bit varying(3)": quoted("01", "1", "010"),
    "date": [*DATES, *quoted("infinity", "2027-01-04 BC")],
    "time without time zone": TIMES,
    "time with time zone": ZONED_TIMES,
    "timestamp without time zone": MICROSECONDS,
    "timestamp(0) without time zone": SECONDS,
    "timestamp with time zone": INSTANTS,
    "interval": INTERVALS,
    "uuid": UUIDS,
    "json": [*quoted('{"a":1}', '{"a": 1}', '{"a": 0, "a": 1}'), *DOCUMENTS],
    "jsonb": DOCUMENTS,
    "jsonpath": quoted("$.a", "$.A"),
    "xml": quoted("<a/>", "<a></a>"),
    "tsvector": quoted("a:1", "a:2"),
    "tsquery": quoted("a:*", "a"),
    "inet": quoted("10.0.0.9/8", "10.0.0.9", "10.0.0.10"),
    "cidr": quoted("9.0.0.0/8", "10.0.0.0/8"),
    "macaddr": quoted("08:00:2b:01:02:03", "08:00:2b:01:02:04"),
    "macaddr8": quoted("08:00:2b:ff:fe:01:02:03", "08:00:2b:ff:ff:01:02:03"),
    "point": quoted("(1,2)", "(1,2.0000001)"),
    "line": quoted("{1,2,3}", "{2,4,6}"),
    "lseg": quoted("[(0,0),(1,1)]", "[(0,0),(1,1.0000001)]"),
    "box": quoted("(0,0),(1,2)", "(0,0),(2,1)"),
    "path": quoted("((0,0),(1,1))", "((0,0),(2,2))"),
    "polygon": quoted("((0,0),(1,1),(1,0))", "((1,1),(1,0),(0,0))"),
    "circle": quoted("<(0,0),1>", "<(1,1),1>"),
    "pg_lsn": quoted("0/9", "0/10", "1/0"),
    "tid": quoted("(9,1)", "(10,1)"),
    **{name: quoted("9", "10", "4294967295") for name in ("oid", "xid", "xid8", "cid")},
    **{name: quoted("9:9:", "10:10:") for name in ("pg_snapshot", "txid_snapshot")},
    **{f"{name}range": quoted(*ranges) for name, ranges in _RANGES.items()},
    **{f"{name}multirange": quoted(*(f"{{{one}}}" for one in ranges)) for name, ranges in _RANGES.items()},
    "aclitem": quoted("etl=r/etl", "etl=w/etl"),
    "regclass": quoted("pg_class", "pg_type"),
    "regcollation": quoted('"C"', '"POSIX"'),
    "regconfig": quoted("simple", "english"),
    "regdictionary": quoted("simple", "english_stem"),
    "regnamespace": quoted("public", "pg_catalog"),
    "regoper": quoted("||/", "|/"),
    "regoperator": quoted("+(int,int)", "+(int,bigint)"),
    "regproc": quoted("now", "pi"),
    "regprocedure": quoted("abs(int)", "abs(bigint)"),
    "regrole": quoted("etl", "pg_monitor"),
    "regtype": quoted("text", "integer"),
    "interval[]": quoted("{30 days}", "{1 month}", "{NULL}", "{}"),
    "numeric[]": quoted("{1.5}", "[0:0]={1.5}", "{9}", "{10}"),
    "integer[]": quoted("{1,NULL}", "{1}", "{{1,2}}", "{1,2}"),
    "timestamp with time zone[]": quoted("{2027-01-04Z}", "{{2027-01-04Z}}", "{}"),
    "mood": quoted("sad", "Sad", "happy"),
    "pair": quoted("(30 days,)", "(1 month,)", "(,)"),
    "short_code": quoted("a", "A"),
}
POSTGRES_OWN_TYPES = (
    "CREATE EXTENSION IF NOT EXISTS citext",
    "CREATE TYPE mood AS ENUM ('sad', 'Sad', 'happy')",
    "CREATE TYPE pair AS (a interval, b integer)",
    "CREATE DOMAIN short_code AS varchar(2)",
)

_MYSQL_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_BYTES = ["X'61'", "X'6100'", "X'FF'", "X'41'"]
_SHAPES = {
    "geometry": "POINT(1 {})",
    "point": "POINT(1 {})",
    "linestring": "LINESTRING(0 0, 1 {})",
    "polygon": "POLYGON((0 0, 0 1, 1 {}, 0 0))",
    "multipoint": "MULTIPOINT(1 {})",
    "multilinestring": "MULTILINESTRING((0 0, 1 {}))",
    "multipolygon": "MULTIPOLYGON(((0 0, 0 1, 1 {}, 0 0)))",
    "geometrycollection": "GEOMETRYCOLLECTION(POINT(1 {}))",
}
_EITHER_MYSQL = {
    **{name: integers(bits) for name, bits in _MYSQL_INTEGER_BITS.items()},
    **{f"{name} unsigned": integers(bits, signed=False) for name, bits in _MYSQL_INTEGER_BITS.items()},
    "int(5) zerofill": quoted("7", "70"),
    "decimal(5,2)": DECIMALS,
    "decimal(38,18)": WIDE_DECIMALS,
    "float": REALS,
    "float(5,2)": DECIMALS,
    "double": DOUBLES,
    "bit(8)": ["b'1'", "b'11111111'", "b'110001'"],
    "char(3)": quoted("a", "A", " a"),
    "varchar(3)": WORDS,
    "varchar(3) CHARACTER SET latin1": WORDS[:-1],
    "tinytext": WORDS,
    "text": TEXTS,
    "mediumtext": WORDS,
    "longtext": [*WORDS, *quoted("x" * 255 + " ")],
    "enum('b','a','1234','Active')": quoted("b", "a", "1234", "Active"),
    "set('b','a')": quoted("b", "a", "b,a", ""),
    "binary(2)": ["X'6100'", "X'6120'"],
    "varbinary(2)": _BYTES,
    **{f"{size}blob": _BYTES for size in ("tiny", "", "medium", "long")},
    "date": DATES,
    "year": quoted("2027", "1999"),
    "time": quoted("99:00:00", "100:00:00", "-01:00:00"),
    "time(6)": TIMES,
    "datetime": SECONDS,
    "datetime(6)": MICROSECONDS,
    "timestamp(6)": MICROSECONDS,
    "json": DOCUMENTS,
    **{name: [f"ST_GeomFromText('{shape.format(y)}')" for y in (1.1, 1.2)] for name, shape in _SHAPES.items()},
}
MYSQL = _EITHER_MYSQL | {"vector(2)": ["STRING_TO_VECTOR('[1, 2]')", "STRING_TO_VECTOR('[1, 2.0000002]')"]}
MARIADB = _EITHER_MYSQL | {"uuid": UUIDS, "inet4": quoted("10.0.0.9", "10.0.0.10"), "inet6": quoted("::9", "::10")}

# Those that Iceberg stores
TRINO = {
    "boolean": ["TRUE", "FALSE"],
    "integer": integers(32),
    "bigint": integers(64),
    "decimal(5,2)": DECIMALS,
    "decimal(38,18)": WIDE_DECIMALS,
    "real": REALS + NOT_FINITE,
    "double": DOUBLES + NOT_FINITE,
    "varchar": TEXTS,
    "varbinary": _BYTES,
    "date": DATES,
    "time(6)": TIMES,
    "timestamp(6)": MICROSECONDS,
    "timestamp(6) with time zone": INSTANTS,
    "uuid": UUIDS,
    "array(integer)": ["ARRAY[1, NULL]", "ARRAY[1]", "ARRAY[1, 2]"],
    "array(double)": ["ARRAY[1.5]", "ARRAY[1.25]"],
    "map(varchar, integer)": ["MAP(ARRAY['a'], ARRAY[1])", "MAP(ARRAY['a'], ARRAY[NULL])"],
    "row(a varchar, b integer)": ["ROW('a', NULL)", "ROW('A', NULL)"],
}

SAMPLES = {"duckdb": DUCKDB, "postgres": POSTGRES, "mysql": MYSQL, "mariadb": MARIADB, "trino": TRINO}
