"""The decision log: its Parquet files, and writing, searching and replaying them."""
