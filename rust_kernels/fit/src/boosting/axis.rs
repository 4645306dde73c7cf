//! Where a feature's bins lie.

/// How many scales a number has.
pub const SCALES: usize = 4;

/// A feature's bins. A number has ordered ones and then loose ones, for special and missing
/// values. A category's are all levels.
#[derive(Clone)]
pub struct Axis {
    pub bins: usize,
    /// The number of ordered bins.
    pub ordered: usize,
    /// For each bin that is smoothed, its distance from the one before on each scale. A scale
    /// runs from 0 to 1. The first is the feature's value, and the others lean on its rank.
    pub(super) gaps: Vec<[f64; SCALES]>,
    /// 1 where the ordered bins' curve may only rise, −1 where it may only fall, else 0.
    pub direction: i8,
}

impl Axis {
    /// `values` places the ordered bins between 0 and 1, and `rows` has each row's bin.
    pub fn new(values: &[f32], bins: usize, rows: &[u32], direction: i8) -> Self {
        let ordered = values.len();
        let mut gaps = vec![[0.0; SCALES]; if ordered == 0 { bins } else { ordered }];
        let mut counts = vec![0.0_f64; bins];
        for &bin in rows {
            counts[bin as usize] += 1.0;
        }
        let between = |bin: usize| counts[bin - 1] + counts[bin];
        let total = (1..ordered).map(between).sum::<f64>().max(1.0);
        for bin in 1..ordered {
            let value = f64::from(values[bin] - values[bin - 1]);
            let (share, step) = (between(bin) / total, 1.0 / (ordered - 1) as f64);
            gaps[bin] =
                [value, value.midpoint(share), step.midpoint(share), 0.9 * share + 0.1 * step];
        }
        Self { bins, ordered, gaps, direction }
    }

    /// The number of bins that are smoothed together: the ordered ones, or all levels.
    pub fn smoothed(&self) -> usize {
        self.gaps.len()
    }
}
