"""The rows that a model is fitted on: columns, target, weights and held-out rows."""
