//! Thresholds that people can read.

/// A short decimal that parts the ascending, finite `values`, whose ends differ: the first is
/// below it, and the last is not. It keeps clear of the values themselves, so that a row falls
/// on the same side when it is sent as float32.
pub fn round_cut(values: &[f64]) -> f64 {
    let cut = roundest(values[0], values[values.len() - 1]);
    let near = |value: f64| (value - cut).abs() <= 1e-6 * cut.abs();
    let above = values.partition_point(|&value| value < cut && !near(value));
    if above > 0 && !near(values[above]) {
        return cut;
    }
    let above = above.max(values.partition_point(|&value| value <= values[0]));
    roundest(values[above - 1], values[above])
}

/// The number with the fewest digits well inside `(low, high)`, and nearest to the middle.
fn roundest(low: f64, high: f64) -> f64 {
    let (middle, reach) = (low.midpoint(high), 0.98 * (high / 2.0 - low / 2.0));
    let first = low.abs().max(high.abs()).log10().ceil() as i32 + 1;
    let rounded = (first - 17..=first).rev().map(|exponent| {
        let power = 10_f64.powi(exponent.abs());
        // Dividing by an exact power of ten gives the float that the decimal is read as.
        if exponent < 0 {
            (middle * power).round() / power
        } else {
            (middle / power).round() * power
        }
    });
    let mut inside = rounded.filter(|&cut| (cut - middle).abs() <= reach && cut > low);
    // Adding zero turns −0 into 0.
    inside.next().unwrap_or(high) + 0.0
}

#[cfg(test)]
mod tests {
    use super::round_cut;

    #[test]
    fn cuts_are_short_and_between_values() {
        assert_eq!(round_cut(&[3.0, 4.0]), 3.5);
        assert_eq!(round_cut(&[0.2871, 0.2969, 0.3113]), 0.3);
        assert_eq!(round_cut(&[-0.013, 0.4]).to_bits(), 0);
        assert_eq!(round_cut(&[38.0, 39.0, 40.0, 40.0, 41.0]), 39.5);
        assert_eq!(round_cut(&[1730.0, 2950.0]), 2000.0);
    }

    #[test]
    fn any_two_floats_are_parted() {
        let values =
            [f64::MIN, -1e300, -1.0, 0.0, 5e-324, 1e-300, 1.0, 1.0_f64.next_up(), f64::MAX];
        for (index, &low) in values.iter().enumerate() {
            for end in index + 1..values.len() {
                for cut in [round_cut(&[low, values[end]]), round_cut(&values[index..=end])] {
                    assert!(low < cut && cut <= values[end], "{low} {cut} {}", values[end]);
                }
            }
        }
    }
}
