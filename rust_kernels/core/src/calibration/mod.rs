//! Fitting calibrators.
