"""A model as a table, with a row for each band of each curve, and back."""
