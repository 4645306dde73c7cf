"""The `.calm` file."""
