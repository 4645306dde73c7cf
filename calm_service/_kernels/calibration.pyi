"""The calibration kernels."""
