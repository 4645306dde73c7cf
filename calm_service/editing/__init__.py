"""New models from old ones: simplified, or with other curves."""
