//! The masked design: one column for each (feature, region).

use calm_core::rules::Rule;

/// Fill the row-major `design` and `mask` from the row-major `rows`, which are `dim` wide.
/// Each of `columns` is a source feature and the rule under which it is active.
pub fn transform(
    columns: &[(usize, Rule)],
    rows: &[f64],
    dim: usize,
    design: &mut [f64],
    mask: &mut [bool],
) {
    if columns.is_empty() {
        return;
    }
    let outputs = design.chunks_exact_mut(columns.len()).zip(mask.chunks_exact_mut(columns.len()));
    for (row, (values, actives)) in rows.chunks_exact(dim).zip(outputs) {
        for (((feature, rule), value), active) in columns.iter().zip(values).zip(actives) {
            *active = rule.iter().fold(true, |all, c| all & c.holds(row[c.feature]));
            *value = std::hint::select_unpredictable(*active, row[*feature], 0.0);
        }
    }
}
