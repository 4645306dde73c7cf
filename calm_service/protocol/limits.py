"""A worker's limits, which it publishes to its clients."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class WorkerLimits:
    """Each holds for the whole worker, and is a flag of `calm serve`."""

    max_message_bytes: int = 16 << 20
    max_rows: int = 1 << 20
    max_decoded_bytes: int = 64 << 20
    max_streams: int = 1024
    max_bytes_in_flight: int = 256 << 20
