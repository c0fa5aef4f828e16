"""Real warehouse servers on loopback, each started once however many test processes ask for it."""

import fcntl
import glob
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
INSTALLED = Path(os.environ.get("ETL_CRAFT_SERVER_PROGRAMS", ROOT / ".servers"))  # by .ci/install-servers
# Only the usual user may call procedures, such as kill_query, or tune a catalog.
TRINO_ACCESS_RULES = {
    "procedures": [{"user": "etl", "privileges": ["EXECUTE"]}],
    "catalog_session_properties": [{"user": "etl", "allow": True}],
}


class UnavailableError(Exception):
    """The server, or its driver, is not installed."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(ready, what, seconds=120, pause=0.2):
    """Return the first true answer from `ready`, which may raise until then."""
    deadline, answer = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if answer := ready():
                return answer
        except Exception as error:
            answer = error
        time.sleep(pause)
    raise TimeoutError(f"Gave up waiting for {what} after {seconds} s. Last answer: {answer!r}")


def program(name, *patterns):
    found = [path for pattern in patterns for path in sorted(glob.glob(str(pattern)), reverse=True)]
    if path := found[0] if found else shutil.which(name):
        return path
    raise UnavailableError(f"{name} is not installed")


class Home:
    """A server's folder, and the processes started in it."""

    def __init__(self, path):
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.account = {}

    def leave_root(self):
        """Database servers refuse to run as root."""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.path, nobody.pw_uid, nobody.pw_gid)
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def run(self, *command):
        subprocess.run(command, check=True, capture_output=True, cwd=self.path, **self.account)

    def spawn(self, *command, env=None, log="server.log"):
        with (self.path / log).open("a") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.path,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **self.account,
            )
        (self.path / f"{process.pid}.started").touch()
        return process


def stop_all(folder):
    """End the process groups that were started in a folder."""
    groups = [int(marker.stem) for marker in Path(folder).glob("**/*.started")]
    for marker in Path(folder).glob("**/*.started"):
        marker.unlink()
    for how in (signal.SIGQUIT, signal.SIGKILL):  # SIGQUIT lets PostgreSQL end its own children
        for group in groups:
            with suppress(ProcessLookupError):
                os.killpg(group, how)
        time.sleep(0.5 if groups else 0)


def postgres(home, durable=False):
    return _postgres(home, program("initdb", "/usr/lib/postgresql/*/bin/initdb"), durable)


def current_postgres(home):
    return _postgres(home, program("conda-forge's initdb", INSTALLED / "postgres/bin/initdb"), durable=False)


def _postgres(home, initdb, durable):
    import psycopg

    binaries = Path(initdb).resolve().parent
    port = free_port()
    home.leave_root()
    home.run(binaries / "initdb", "-D", "data", "-U", "etl", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
    quick = [] if durable else ["-c", "fsync=off", "-c", "max_connections=300"]
    home.spawn(binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", *quick)
    address = f"postgresql://etl@127.0.0.1:{port}"
    with wait_until(lambda: psycopg.connect(f"{address}/postgres", autocommit=True), "PostgreSQL") as connection:
        connection.execute("CREATE DATABASE published")
    with psycopg.connect(f"{address}/published") as connection:
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    return {"conn_type": "postgres", "host": "127.0.0.1", "port": port, "login": "etl", "schema": "postgres"}


def mysql(home, durable=False):
    server = program("conda-forge's mysqld", INSTALLED / "mysql/bin/mysqld")
    hashing = "INSTALL COMPONENT 'file://component_classic_hashing'"
    return _mysql_like(home, [server, "--initialize-insecure"], [server, "--mysqlx=OFF"], durable, [hashing])


def mariadb(home, durable=False, options=()):
    install = [program("mariadb-install-db"), "--auth-root-authentication-method=normal", "--skip-test-db"]
    server = [program("mariadbd", "/usr/sbin/mariadbd"), "--character-set-server=utf8mb4", *options]
    return _mysql_like(home, install, server, durable, [])


def mariadb_requiring_keys(home):
    return mariadb(home, options=["--innodb-force-primary-key"])


def _mysql_like(home, install, server, durable, preparation):
    try:
        import MySQLdb
    except ImportError:
        raise UnavailableError("mysqlclient is not installed; building it needs libmariadb-dev") from None

    port = free_port()
    home.leave_root()
    common = ["--no-defaults", f"--datadir={home.path}/data"]
    home.run(install[0], *common, *install[1:])
    options = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={home.path}/s", "--skip-log-bin"]
    options += ["--innodb-buffer-pool-size=2G"] if durable else ["--innodb-flush-log-at-trx-commit=0"]
    home.spawn(server[0], *common, *server[1:], *options)
    with wait_until(lambda: MySQLdb.connect(host="127.0.0.1", port=port, user="root"), server[0]) as connection:
        for statement in ("CREATE DATABASE etl", *preparation):
            connection.query(statement)
    return {"conn_type": "mysql", "host": "127.0.0.1", "port": port, "login": "root", "schema": "etl"}


def trino(home, separate_worker=False):
    import trino as client

    launcher = Path(program("conda-forge's trino-server", INSTALLED / "trino/opt/trino-server/bin/launcher.py"))
    (home.path / "plugin").mkdir()
    for plugin in ("iceberg", "blackhole"):
        (home.path / "plugin" / plugin).symlink_to(launcher.parents[1] / "plugin" / plugin)
    port = free_port()
    # Quick start-up for tests; full compilation and more memory for timing.
    jvm = ["-Xmx5G"] if separate_worker else ["-Xmx3G", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    role = ["coordinator=true", f"node-scheduler.include-coordinator={str(not separate_worker).lower()}"]
    if not separate_worker:  # the usual quarter of an hour of finished queries fills the heap in a long run
        role += ["query.min-expire-age=1m", "task.info.max-age=1m"]
    _trino_node(home, launcher, "coordinator", [*role, f"http-server.http.port={port}"], port, jvm)
    if separate_worker:
        _trino_node(home, launcher, "worker", ["coordinator=false", f"http-server.http.port={free_port()}"], port, jvm)

    def scans():
        cursor = client.dbapi.connect(host="127.0.0.1", port=port, user="etl").cursor()
        cursor.execute("CREATE SCHEMA IF NOT EXISTS lake.etl").fetchall()
        cursor.execute("CREATE OR REPLACE TABLE lake.etl.ready AS SELECT 1 AS one").fetchall()
        return cursor.execute("SELECT * FROM lake.etl.ready").fetchall()

    wait_until(scans, "Trino", seconds=240, pause=1)
    extra = {"catalog": "lake", "etl_craft_allow_old_trino": True}
    return {"conn_type": "trino", "host": "127.0.0.1", "port": port, "login": "etl", "schema": "etl", "extra": extra}


def _trino_node(home, launcher, name, config, coordinator_port, jvm):
    node = home.path / name
    addresses = [f"node.{key}=127.0.0.1" for key in ("bind-ip", "internal-address", "external-address")]
    files = {
        "config.properties": [
            *config,
            f"discovery.uri=http://127.0.0.1:{coordinator_port}",
            f"plugin.dir={home.path}/plugin",
        ],
        "node.properties": ["node.environment=test", f"node.id={name}", f"node.data-dir={node}", *addresses],
        "jvm.config": [
            *jvm,
            "-XX:ReservedCodeCacheSize=512M",
            "-Djdk.attach.allowAttachSelf=true",
            "-Duser.timezone=UTC",
        ],
        "access-control.properties": ["access-control.name=file", f"security.config-file={node}/etc/rules.json"],
        "rules.json": [json.dumps(TRINO_ACCESS_RULES)],
        "catalog/slow.properties": ["connector.name=blackhole"],
        "catalog/lake.properties": [
            "connector.name=iceberg",
            "iceberg.catalog.type=TESTING_FILE_METASTORE",
            f"hive.metastore.catalog.dir=file://{home.path}/lake",
        ],
    }
    (node / "etc/catalog").mkdir(parents=True)
    for file, lines in files.items():
        (node / "etc" / file).write_text("\n".join(lines) + "\n")
    env = {
        "PATH": f"{launcher.parents[3]}/lib/jvm/bin:{os.environ['PATH']}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
    }
    home.spawn(
        sys.executable, launcher, "run", "--etc-dir", node / "etc", "--data-dir", node, env=env, log=f"{name}.log"
    )


STARTERS = {
    start.__name__: start for start in (postgres, current_postgres, mysql, mariadb, mariadb_requiring_keys, trino)
}


@contextmanager
def turn(name, folder):
    """Wait until no other test process holds this name, and hold it."""
    with (Path(folder) / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # closing is not enough while a forked child has the file open


def connection_to(name, folder):
    """Return the Airflow connection of the named server in a folder, starting it if nobody has."""
    record = Path(folder) / f"{name}.json"
    with turn(name, folder):
        if not record.exists():
            try:
                started = STARTERS[name](Home(Path(folder) / name))
            except (UnavailableError, TimeoutError, OSError, subprocess.CalledProcessError) as error:
                started = {"unavailable": f"{error} {getattr(error, 'stderr', None) or ''}".strip()}
            record.write_text(json.dumps(started))
    started = json.loads(record.read_text())
    if "unavailable" in started:
        raise UnavailableError(started["unavailable"])
    return started
