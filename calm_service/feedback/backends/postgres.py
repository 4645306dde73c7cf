"""The feedback store in a PostgreSQL database."""

import re
from typing import Any

from calm_service.extras import needs_extra
from calm_service.feedback.database import PATIENCE_SECONDS, Database
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable

# libpq ends a URL's password at its first @ or /. It would take the rest for a host, a port or a
# database, and repeat those in its errors.
_UNESCAPED = re.compile(r"\w+://[^@/]*[@/][^?]*@")


class PostgreSQL(Database):
    """A database that replicas share, at an address in either of libpq's forms."""

    name = "PostgreSQL"
    each_text = (
        "(SELECT CAST(ordinality - 1 AS INT) AS key, value"
        " FROM json_array_elements_text(CAST(? AS JSON)) WITH ORDINALITY) AS texts"
    )
    among_texts = "= ANY (ARRAY(SELECT json_array_elements_text(CAST(? AS JSON))))"
    # The lock's key is "calm" in ASCII.
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1667329133)"

    def __init__(self, address: str) -> None:
        super().__init__()
        with needs_extra("postgres"):
            import psycopg
        self.failure = psycopg.Error
        self.types = {"bytes": "BYTEA", "key": 'TEXT COLLATE "C"', "clustered": ""}
        if _UNESCAPED.match(address):
            raise StoreUnusable("in the URL of --state, write a password's @ as %40, and / as %2F")
        try:
            given = psycopg.conninfo.conninfo_to_dict(address)
        except (psycopg.Error, UnicodeError):
            # The driver's own message would repeat the password.
            raise StoreUnusable("--state is not a valid PostgreSQL address") from None
        # Settings that are joined by anything but spaces are read as one value.
        shown = (given.get(name, "") for name in given if "password" not in name)
        if any(re.search(r"(?i)(password|pwd)\s*=", str(value)) for value in shown):
            raise StoreUnusable("the settings in --state must be separated by spaces")
        self.identity = repr(
            [(name, given[name]) for name in sorted(given) if "password" not in name]
        )
        limits = {"connect_timeout": PATIENCE_SECONDS, "tcp_user_timeout": 1000 * PATIENCE_SECONDS}
        self._options: dict[str, Any] = {**limits, "keepalives_idle": PATIENCE_SECONDS, **given}
        self._options["client_encoding"] = "utf8"

    def run(self, statement: str, *parameters: object) -> Any:
        return super().run(statement.replace("?", "%s"), *parameters)

    def connect(self) -> None:
        import psycopg

        self.connection = psycopg.connect(autocommit=True, **self._options)
        encoding = self.connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreUnusable(f"the database's encoding must be UTF8, but is {encoding}")
        # A worker that stalls in a transaction must not hold the others up for ever. Every query
        # has its index, which statistics that lag behind a burst of events must not rule out.
        self.connection.execute(
            f"SET lock_timeout = '{PATIENCE_SECONDS}s';"
            "SET idle_in_transaction_session_timeout = '30s';"
            "SET enable_seqscan = off; SET jit = off;"
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )

    def explained(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(f"{self.name}: {' '.join(str(error).split())}")
