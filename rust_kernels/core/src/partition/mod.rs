//! The split search that lowers an effect's heterogeneity.
