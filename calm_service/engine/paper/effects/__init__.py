"""Effects: how a teacher's output moves with each feature, row by row."""
