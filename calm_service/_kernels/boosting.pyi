"""The boosting kernels."""
