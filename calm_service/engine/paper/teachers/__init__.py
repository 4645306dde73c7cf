"""Black boxes, whose effects say where a feature needs more than one curve."""
