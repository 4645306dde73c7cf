"""What a model is: curves, rules, terms and the input schema."""
