"""Fuzzers for our own parsers. Run one as `python -m fuzz.NAME --seconds 600`."""
