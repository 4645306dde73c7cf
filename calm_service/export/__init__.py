"""A model in other forms: a table of bands, SQL and ONNX."""
