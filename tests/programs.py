"""Real programs, started on throwaway ports and folders."""

import glob
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

import httpx2
import psycopg

from cachemeter.config import Settings
from cachemeter.store import Store

# PostgreSQL and PgBouncer refuse to run as root.
UNPRIVILEGED = {"user": "postgres"} if hasattr(os, "geteuid") and os.geteuid() == 0 else {}


def find(*names):
    """The path of a program. Without it a test is skipped, except in CI, where it fails."""
    folders = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"], "/usr/sbin"])  # noqa: PTH207
    for name in names:
        if found := shutil.which(name, path=folders):
            return found
    import pytest

    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=30):
    """Wait for another process to make something true, and return it."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx2.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)


def peak_bytes(pid):
    """The most memory that a process has held. Linux only."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024


def clean_environment(**variables):
    """Without the user's settings. Bytecode is cached, or each process would compile the whole service again."""
    unwanted = "CACHEMETER_", "PYTHONDONTWRITEBYTECODE"
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)} | variables


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(
        [str(part) for part in command], **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options}
    )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def cachemeter(*arguments, env=None, **options):
    """Run the command to its end."""
    command = [sys.executable, "-m", "cachemeter", *map(str, arguments)]
    environment = clean_environment(**env or {})
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120, **options)


class Server:
    """`cachemeter serve`, as a process."""

    def __init__(self, folder, config="", database_url=None, env=None, **options):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.options = folder, free_port(), options
        self.url = f"http://127.0.0.1:{self.port}"
        self.database_url = database_url or f"sqlite:///{folder}/cachemeter.db"
        self.config = folder / "cachemeter.toml"
        self.config.write_text(config)
        self.env = clean_environment(**env or {})
        self.http = httpx2.Client(base_url=self.url, timeout=60)
        self.process = None

    def start(self, wait=True):
        command = [sys.executable, "-m", "cachemeter", "serve", "--port", str(self.port), "--config", self.config]
        with (self.folder / "log").open("a") as log:
            command += ["--database-url", self.database_url]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env, **self.options)
        return self.wait() if wait else self

    def wait(self):
        until(lambda: self.process.poll() is not None or self.http.get("/healthz").is_success)
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def routes(self, **query):
        return {row["route"]: row for row in self.http.get("/v1/routes", params=query).json()["routes"]}


class PostgreSQL:
    def __init__(self, *settings):
        self._pg_ctl = find("pg_ctl")
        self.folder, self.port, self._made = Path(tempfile.mkdtemp(prefix="cachemeter-pg-")), free_port(), 0
        if UNPRIVILEGED:
            shutil.chown(self.folder, "postgres")
        self._settings = " ".join(f"-c {setting}" for setting in settings)
        self._run("initdb", "-o", "--auth=trust --username=postgres --encoding=UTF8 --no-sync")
        self.start()

    def _run(self, *arguments):
        command = [self._pg_ctl, *arguments, "-D", self.folder / "data"]
        options = {"cwd": self.folder, "env": os.environ | {"HOME": str(self.folder)}, **UNPRIVILEGED}
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} {self._settings}"
        self._run("start", "--wait", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self._run("stop", "--mode=immediate")

    def remove(self):
        with suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self.folder)

    def url(self, name="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"

    def new_database(self, options=""):
        self._made += 1
        execute(self.url(), f"CREATE DATABASE test{self._made} {options}")
        return self.url(f"test{self._made}")

    def migrated_database(self):
        """A copy of a template, which is much quicker than running the migrations."""
        return self.new_database(f"TEMPLATE {self._template}")

    def discard(self, url):
        """Files that are removed before they reach the disk cost little. Thousands of them at the end take minutes."""
        execute(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    @cached_property
    def _template(self):
        url = self.new_database()
        Store(Settings(database_url=url)).close()
        return url.rpartition("/")[2]


class Citus(PostgreSQL):
    """A coordinator with two workers. The extension must be installed."""

    def __init__(self, *settings):
        # Each database takes a background process on every node.
        settings = "shared_preload_libraries=citus", "max_worker_processes=200", "citus.shard_count=4", *settings
        super().__init__(*settings)
        self.workers = [PostgreSQL(*settings) for _ in range(2)]

    def new_database(self):
        url = super().new_database()
        name = url.rpartition("/")[2]
        for worker in self.workers:
            execute(worker.url(), f"CREATE DATABASE {name}")
        for node in (self, *self.workers):
            execute(node.url(name), "CREATE EXTENSION citus")
        execute(url, f"SELECT citus_set_coordinator_host('127.0.0.1', {self.port})")
        for worker in self.workers:
            execute(url, f"SELECT citus_add_node('127.0.0.1', {worker.port})")
        return url

    migrated_database = new_database  # a cluster cannot be copied, so the service migrates it

    def discard(self, url):
        for node in (super(), *self.workers):
            node.discard(url)

    def remove(self):
        for node in (super(), *self.workers):
            node.remove()


class Schemas:
    """Stands in for a server, given a database that exists already. Each new "database" is a schema in it."""

    def __init__(self, url):
        self._url, self._made = url, []

    def new_database(self):
        self._made.append(schema := f"cachemeter_test_{uuid.uuid4().hex}")
        execute(self._url, f"CREATE SCHEMA {schema}")
        return f"{self._url}{'&' if '?' in self._url else '?'}options=-csearch_path%3D{schema}"

    migrated_database = new_database  # a schema cannot be copied, so the service migrates it

    def discard(self, url):
        """The schemas all go in `remove`."""

    def remove(self):
        for schema in self._made:
            execute(self._url, f"DROP SCHEMA {schema} CASCADE")


def migrated_sqlite(path):
    """The URL of a copy of a template, which is much quicker than running the migrations."""
    path.write_bytes(_sqlite_template())
    return f"sqlite:///{path}"


@cache
def _sqlite_template():
    with tempfile.TemporaryDirectory() as folder:
        Store(Settings(database_url=f"sqlite:///{folder}/template.db")).close()
        return Path(folder, "template.db").read_bytes()


def own_postgresql(*settings):
    """A server that the test may stop. With CITUS=1, it is a Citus cluster."""
    return (Citus if os.environ.get("CITUS") else PostgreSQL)(*settings)


def shared_postgresql():
    """Where the tests make their databases: in the one that TEST_DATABASE_URL names, or else on a server of theirs."""
    url = os.environ.get("TEST_DATABASE_URL")
    return Schemas(url) if url else own_postgresql("fsync=off")


def execute(database_url, sql):
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(sql)
