"""The feedback store in a PostgreSQL database."""

from typing import Any

from calm_service.extras import needs_extra
from calm_service.storage.feedback_database import PATIENCE_SECONDS, Database
from calm_service.storage.feedback_errors import StoreUnavailable, StoreUnusable


class PostgreSQL(Database):
    name = "PostgreSQL"
    each_text = (
        "(SELECT CAST(ordinality - 1 AS INT) AS key, value"
        " FROM json_array_elements_text(CAST(? AS JSON)) WITH ORDINALITY) AS texts"
    )
    # The lock's key is "calm" in ASCII.
    _begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1667329133)"

    def __init__(self, url: str) -> None:
        super().__init__()
        with needs_extra("postgres"):
            import psycopg
        self._failure = psycopg.Error
        self._types = {"bytes": "BYTEA", "key": 'TEXT COLLATE "C"', "clustered": ""}
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's own message would repeat the password.
            raise StoreUnusable("--state is not a valid PostgreSQL URL") from None
        limits = {"connect_timeout": PATIENCE_SECONDS, "tcp_user_timeout": 1000 * PATIENCE_SECONDS}
        self._options: dict[str, Any] = {**limits, "keepalives_idle": PATIENCE_SECONDS, **given}
        self._options["client_encoding"] = "utf8"

    def run(self, statement: str, *parameters: object) -> Any:
        return super().run(statement.replace("?", "%s"), *parameters)

    def _connect(self) -> None:
        import psycopg

        self._connection = psycopg.connect(autocommit=True, **self._options)
        encoding = self._connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StoreUnusable(f"the database's encoding must be UTF8, but is {encoding}")
        # A worker that stalls in a transaction must not hold the others up for ever. Every query
        # has its index, which statistics that lag behind a burst of events must not rule out.
        self._connection.execute(
            f"SET lock_timeout = '{PATIENCE_SECONDS}s';"
            "SET idle_in_transaction_session_timeout = '30s';"
            "SET enable_seqscan = off; SET jit = off;"
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )

    def _explained(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(f"{self.name}: {' '.join(str(error).split())}")
