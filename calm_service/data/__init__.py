"""Arrays and frames, as columns."""
