"""A throwaway PostgreSQL with pgvector on loopback, for tests and benchmarks.

with postgres_server() as server:
    store = PostgresStore(server.url, credentials=server.credentials("acme", "borealis"))
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import psycopg
from psycopg import sql

from ragward.credentials import MemoryCredentials


def missing():
    """Why no server can be started here, or None."""
    return None if _installation() else "no PostgreSQL with pgvector is on PATH"


@dataclass(frozen=True)
class Server:
    """`user` is an ordinary role, which may do no more than create schemas in the database."""

    port: int
    folder: Path
    user: str = "app"
    password: str = field(default_factory=lambda: secrets.token_hex(12), repr=False)

    @property
    def url(self):
        return f"postgresql://127.0.0.1:{self.port}/kb"

    def credentials(self, *tenants):
        resolver = MemoryCredentials()
        for tenant in tenants:
            resolver.set(
                tenant=tenant, provider="AI.VectorStore:postgres", user=self.user, password=self.password
            )
        return resolver

    def administer(self, *statements, database="kb"):
        """Runs statements as the superuser, and returns the rows of the last."""
        with psycopg.connect(
            host=str(self.folder), port=self.port, user="admin", dbname=database, autocommit=True
        ) as connection:
            cursor = [connection.execute(statement) for statement in statements][-1]
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def configured(self, **settings):
        """Server parameters that hold for the connections made inside."""
        self._reload(*(f"ALTER SYSTEM SET {name} = '{value}'" for name, value in settings.items()))
        try:
            yield
        finally:
            self._reload("ALTER SYSTEM RESET ALL")

    def _reload(self, *statements):
        before = self.administer("SELECT pg_conf_load_time()")
        self.administer(*statements, "SELECT pg_reload_conf()")
        while self.administer("SELECT pg_conf_load_time()") == before:
            time.sleep(0.01)


@contextmanager
def postgres_server(*, durable=False):
    """Starts a server, as `nobody` if we are root, and removes it afterwards.

    `durable` syncs commits to disk, as a benchmark should.
    """
    with tempfile.TemporaryDirectory(prefix="ragward-pg-", dir="/tmp") as name:  # a socket's path is short
        folder, data = Path(name), Path(name, "data")
        account = _account(folder)
        binaries = _installation()
        if "user" in account and not all(each.stat().st_mode & stat.S_IXOTH for each in binaries.parents):
            raise RuntimeError(f"the user nobody cannot reach {binaries}; install it in a public folder")
        initdb = [
            binaries / "initdb",
            data,
            "--no-sync",
            "--username=admin",
            "--encoding=UTF8",
            "--no-locale",
        ]
        initdb += ["--auth-local=trust", "--auth-host=scram-sha-256"]
        subprocess.run(initdb, stdout=subprocess.DEVNULL, check=True, **account)
        with _running(Server(_free_port(), folder), account, durable) as server:
            create = sql.SQL("CREATE ROLE app LOGIN PASSWORD {}").format(server.password)
            grant = "GRANT CREATE ON DATABASE kb TO app"
            server.administer(create, "CREATE DATABASE kb", grant, database="postgres")
            server.administer("CREATE EXTENSION vector")
            yield server


@contextmanager
def standby_of(primary):
    """Starts a hot standby that streams from the server, and removes it afterwards."""
    with tempfile.TemporaryDirectory(prefix="ragward-pg-", dir="/tmp") as name:
        account = _account(folder := Path(name))
        backup = [
            _installation() / "pg_basebackup",
            "-D",
            folder / "data",
            "--write-recovery-conf",
            "--no-sync",
        ]
        backup += [
            "--checkpoint=fast",
            "--username=admin",
            "--host",
            primary.folder,
            f"--port={primary.port}",
        ]
        subprocess.run(backup, check=True, **account)
        with _running(Server(_free_port(), folder, password=primary.password), account, False) as standby:
            yield standby


@contextmanager
def _running(server, account, durable):
    folder = server.folder
    parameters = {"port": server.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": folder}
    parameters |= {"fsync": "on" if durable else "off", "max_connections": 200}
    options = [f"--{parameter}={value}" for parameter, value in parameters.items()]
    with (folder / "log").open("wb") as log:
        command = [_installation() / "postgres", "-D", folder / "data", *options]
        process = subprocess.Popen(command, stderr=log, **account)
    try:
        _wait_until_ready(server, process)
        yield server
    finally:
        process.send_signal(signal.SIGQUIT)
        process.wait()


def _account(folder):
    """The arguments of `Popen` that make a process the folder's owner. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@cache
def _installation():
    """The folder of programs of the first PostgreSQL on PATH that has pgvector."""
    for folder in os.get_exec_path():
        if initdb := shutil.which("initdb", path=folder):
            binaries = Path(initdb).resolve().parent
            if (binaries / "pg_config").exists():
                shared = subprocess.check_output([binaries / "pg_config", "--sharedir"], text=True).strip()
                if Path(shared, "extension", "vector.control").exists():
                    return binaries
    return None


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _wait_until_ready(server, process):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return server.administer("SELECT 1", database="postgres")
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start: {(server.folder / 'log').read_text()}")
