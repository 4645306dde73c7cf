"""Batches to messages and back, for worker and client alike."""
