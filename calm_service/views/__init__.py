"""Text, plots and the report. Given terms and numbers, they score nothing."""
