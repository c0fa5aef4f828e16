"""Views in PostgreSQL, which pin the types of the columns that they read."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from airflow_etl_craft.errors import DefinitionError, LoadError, WarehouseError
from airflow_etl_craft.schema import TableName
from airflow_etl_craft.warehouses.base import Catalog
from airflow_etl_craft.warehouses.base.writes import Statement
from airflow_etl_craft.warehouses.postgres import queries
from airflow_etl_craft.warehouses.postgres.catalog import look_up


def restoring_grants(
    catalog: Catalog, name: TableName, grants: Iterable[tuple[str | None, str]], columns: Collection[str]
) -> Statement:
    """Give a new table or view the owner and grants of the old one, and none that default privileges have added."""
    statements = [revoke for (revoke,) in look_up(catalog, queries.REVOKES, name)]
    statements += [grant for column, grant in grants if column is None or column in columns]
    return Statement("Keep the owner and grants", ";\n".join(statements))


@dataclass(frozen=True)
class StoredView:
    """All that it takes to make a view again."""

    catalog: Catalog
    name: TableName
    options: str  # such as security_invoker, which a replacement would otherwise lose
    text: str
    has_more: bool  # a trigger, a rule or a default, or rows of its own
    grants: list[tuple[str | None, str]]
    comments: list[tuple[str | None, str]]

    @classmethod
    def read(cls, catalog: Catalog, name: TableName) -> StoredView:
        [(options, text, has_more)] = look_up(catalog, queries.VIEW, name)
        grants, comments = (list(look_up(catalog, query, name)) for query in (queries.GRANTS, queries.VIEW_COMMENTS))
        return cls(catalog, name, options, text, has_more, grants, comments)

    @property
    def head(self) -> str:
        return f"VIEW {self.catalog.values.table(self.name)}{self.options} AS"

    def dropping(self) -> Statement:
        if self.has_more:
            raise DefinitionError(
                f"view {self.name} would have to be made again, but it is materialized, or has a trigger, a rule or a "
                "default. Drop it first, or keep the columns as they are."
            )
        return Statement(
            f"Drop view {self.name}", f"DROP VIEW {self.catalog.values.table(self.name)}", explain=self._explain
        )

    def making_again(self) -> Iterator[Statement]:
        yield Statement(f"Make view {self.name} again", f"CREATE {self.head}\n{self.text}", explain=self._explain)
        yield from self.restoring([column for column, _ in (*self.grants, *self.comments) if column])

    def restoring(self, columns: Collection[str]) -> Iterator[Statement]:
        yield from (Statement("Keep a comment", sql) for column, sql in self.comments if column in (None, *columns))
        yield restoring_grants(self.catalog, self.name, self.grants, columns)

    def _explain(self, error: WarehouseError) -> LoadError:
        return DefinitionError(
            f"view {self.name} has to be made again for the new columns, and cannot be: {error.reason}. "
            "Drop it first, or keep the columns as they are."
        )


def beneath_its_views(
    catalog: Catalog, relation: TableName, column: str | None, change: Iterable[Statement]
) -> Iterator[Statement]:
    """Take down the views that read a relation, or one of its columns, for the time of a change."""
    found = look_up(catalog, queries.VIEWS_ABOVE, relation, column or "")
    views = [StoredView.read(catalog, TableName(None, schema, name, f"{schema}.{name}")) for schema, name in found]
    yield from [view.dropping() for view in reversed(views)]
    yield from change
    for view in views:
        yield from view.making_again()
