"""The numbers of `analysis` as text, plots and a page."""
