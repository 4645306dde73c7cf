"""Fitted models of calm-additive and interpret, as ours."""
