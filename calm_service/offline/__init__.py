"""Scoring files, and frames on Spark and Ray."""
