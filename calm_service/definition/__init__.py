"""What a model is: inputs, terms, curves, rules and output, as frozen values."""
