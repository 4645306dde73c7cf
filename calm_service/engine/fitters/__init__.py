"""The masked design, and the curve fitters that plug into it."""
