"""Calibrators and their metrics."""
