"""The data that is loaded. Day 1 fills a table; day 2 is a full snapshot with changed and new rows."""

from dataclasses import dataclass, field

ON_MYSQL = ("mysql", "mariadb")
FULL_SIZE = {"postgres": 1_000_000, "duckdb": 5_000_000, "mysql": 200_000, "mariadb": 200_000, "trino": 1_000_000}

NUMBERS = {
    "postgres": "(SELECT generate_series(1, {n}::bigint) AS i) AS numbers",
    "duckdb": "range(1, {n} + 1) AS numbers(i)",
    "mysql": "(WITH RECURSIVE k(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM k WHERE i < 999) "
    "SELECT a.i * 1000 + b.i + 1 AS i FROM k a, k b WHERE a.i * 1000 + b.i < {n} ORDER BY 1) AS numbers",
    "trino": "(SELECT a * 1000 + b AS i FROM UNNEST(sequence(0, {n} / 1000)) AS x(a) "
    "CROSS JOIN UNNEST(sequence(1, 1000)) AS y(b) WHERE a * 1000 + b <= {n}) AS numbers",
}


@dataclass(frozen=True)
class Case:
    name: str
    size: float = 0.2  # as a share of FULL_SIZE
    percent_changed: int = 1
    changes_text: bool = False  # or else only a number changes
    key: tuple[str, ...] = ("id",)
    extra_columns: int = 0
    earlier_versions: int = 0  # loads that change every row, before the one that is timed
    expensive: bool = False
    repeated_keys: bool = False
    leavers: bool = False  # whether day 2 lacks a tenth of the keys, which stay in the table
    arguments: dict = field(default_factory=dict)  # for our operators

    def rows(self, warehouse, scale):
        return int(FULL_SIZE[warehouse] * self.size * scale)

    def expressions(self, warehouse, changed):
        """Spell each column from the row's number i."""
        on_mysql = warehouse in ON_MYSQL

        def text(prefix, number):
            return f"CONCAT('{prefix}', {number if on_mysql else f'CAST({number} AS varchar)'})"

        def later(start, number, unit):
            if warehouse == "trino":
                return f"date_add('{unit}', {number}, {start})"
            return (
                f"{start} + INTERVAL ({number}) {unit}" if on_mysql else f"{start} + ({number}) * INTERVAL '1 {unit}'"
            )

        edited = f"i + {changed}" if self.changes_text else "i"
        keys = {
            "id": "i",
            "region": text("region-", "i % 20"),
            "shop": text("shop-", "i % 997"),
            "code": text("C-", "i"),
        }
        return {name: keys[name] for name in self.key} | {
            "name": text("Customer ", edited),
            "email": f"CONCAT({text('user', edited)}, '@example.com')",
            "city": text("City ", f"({edited}) % 1000"),
            "segment": text("segment ", "i % 7"),
            "note": f"CASE WHEN i % 5 > 0 THEN {text('note ', 'i * 7919 % 100003')} END",
            "score": f"CAST(i % 1000 + {changed} AS {'SIGNED' if on_mysql else 'integer'})",
            "balance": "CAST(i % 100000 * 0.01 AS decimal(12, 2))",
            "born": "CAST(" + later("DATE '1970-01-01'", "i % 15000", "day") + " AS date)",
            "seen": later("TIMESTAMP '2020-01-01 00:00:00'", "i", "second"),
            **{f"x{n}": text("v", f"i % {n + 9}") if n % 2 else f"i % {n + 9}" for n in range(self.extra_columns)},
        }

    @property
    def columns(self):
        return list(self.expressions("postgres", 0))

    def day(self, warehouse, rows, number):
        """Spell the source on a day. Days before 1 differ in every row."""
        changed = f"CASE WHEN i % 100 < {self.percent_changed} THEN 1 ELSE 0 END" if number == 2 else number - 1
        numbers = NUMBERS[warehouse.replace("mariadb", "mysql")].format(n=rows + rows // 100 * (number == 2))

        def select(changed):
            columns = ", ".join(f"{sql} AS {name}" for name, sql in self.expressions(warehouse, changed).items())
            return f"SELECT {columns} FROM {numbers}"

        if self.leavers and number == 2:
            return f"{select(changed)} WHERE i % 10 <> 7 OR i > {rows}"
        return select(changed) + (f" UNION ALL {select(-5)} WHERE i % 10 = 0" if self.repeated_keys else "")

    def select(self, source, *, deduplicated=True):
        """Spell the SELECT that is loaded."""
        costly = {"note": "md5(regexp_replace(lower(email), '[aeiou]+', '_', 'g') || md5(name)) AS note"}
        columns = ", ".join(costly.get(name, name) if self.expensive else name for name in self.columns)
        if self.repeated_keys and deduplicated:
            place = "ROW_NUMBER() OVER (PARTITION BY id ORDER BY score DESC) AS place"
            return f"SELECT {columns} FROM (SELECT *, {place} FROM {source}) AS ranked WHERE place = 1"
        return f"SELECT {columns} FROM {source}"


HEADLINE = Case("1% changed", size=1)
SHAPES = [
    Case("10% changed", percent_changed=10),
    Case("50% changed", percent_changed=50),
    Case("100% changed", percent_changed=100),
    Case("text edited in a quarter", percent_changed=25, changes_text=True),
    Case("a tenth have left", leavers=True),
    Case("100 columns", size=0.04, extra_columns=90),
    Case("three-part text key", key=("region", "shop", "code")),
    Case("five versions a key", size=0.1, earlier_versions=4),
    Case("expensive SELECT", expensive=True),
    Case("shared table", arguments={"shared": True}),
    Case("preserve_target", arguments={"preserve_target": True}),
    Case("dedupe_order", repeated_keys=True, arguments={"dedupe_order": "score DESC"}),
]
