"""The partition kernels."""
