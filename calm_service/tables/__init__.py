"""NumPy, pandas, Arrow and files, as typed columns."""
