"""A model's arithmetic as a graph of a few operations, which SQL and ONNX each write their way.

The graph adds and multiplies in the `Predictor`'s order, so that ties break as they do there.
"""
