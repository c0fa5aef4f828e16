import pytest


@pytest.fixture
def limited_user(wh):
    """The connection of a user who may load the test's schema, and do little else. The user is named like it."""
    wh.create_schema()
    user = wh.schema
    if wh.name == "postgres":
        tables = f"ALL ON TABLES TO {user}"
        wh.sql(
            f"CREATE USER {user}",
            f"GRANT ALL ON SCHEMA {wh.schema} TO {user}",
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {wh.schema} GRANT {tables}",
        )
        connection = {**wh.connection, "login": user}
    else:
        rights = "SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, CREATE TEMPORARY TABLES"
        wh.sql(f"CREATE USER {user}", f"GRANT {rights} ON {wh.schema}.* TO {user}")
        connection = {**wh.connection, "login": user, "schema": wh.schema, "extra": {}}  # some settings need rights
    return wh.register(f"{wh.conn_id}_limited", connection)
