"""The Rust predictor's Python face, and `Scores`."""
