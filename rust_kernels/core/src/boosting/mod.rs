//! Fitting curves by boosting, and the search for regions by the real loss.
