"""Messages compiled from `protos/` by `scripts/compile_protos.py`."""
