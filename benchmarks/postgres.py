"""A PostgreSQL server of our own, in a temporary folder and on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def find_binaries():
    """The folder of `initdb` and `pg_ctl`, or `None`. Debian keeps them off the PATH."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    return Path(found[0]).parent if found[0] else None


class Postgres:
    def __init__(self, folder):
        self._folder = folder
        self._databases = 0
        self._as_owner = []
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root. With `user=`, subprocess would call fork, whose
            # handlers in gRPC can abort the child while another thread is in a call.
            self._as_owner = ["setpriv", "--reuid=postgres"]
            shutil.chown(folder, "postgres")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run("initdb", "-U", "calm", "--auth=trust", "--no-sync", "-E", "UTF8", "--no-locale")

    def start(self):
        # -F skips fsync, which matters only when the machine itself crashes.
        options = f"-F -h 127.0.0.1 -p {self._port} -k ''"
        self._run("pg_ctl", "start", "-w", "-t", "200", "-l", "log", "-o", options)

    def stop(self):
        """As a crash does: with no checkpoint."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self, options=""):
        """The URL of an empty database."""
        import psycopg

        self._databases += 1
        server, name = f"postgresql://calm@127.0.0.1:{self._port}", f"calm{self._databases}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def _run(self, program, *arguments):
        command = [*self._as_owner, find_binaries() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running_postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
