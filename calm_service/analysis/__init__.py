"""Numbers about a model: importances, explanations, accuracy, drift and differences."""
