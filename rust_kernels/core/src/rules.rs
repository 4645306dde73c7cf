//! Conditions on coded values. A rule is a conjunction of them.

#[derive(Clone, Debug)]
pub enum Test {
    /// Both ends are inside.
    Between { least: f64, greatest: f64 },
    /// `levels` ascend.
    Among { levels: Vec<f64>, negated: bool },
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub feature: usize,
    pub test: Test,
    /// Whether a missing value satisfies it.
    pub missing: bool,
}

pub type Rule = Vec<Condition>;

impl Condition {
    #[inline]
    pub fn holds(&self, value: f64) -> bool {
        if value.is_nan() {
            return self.missing;
        }
        match &self.test {
            Test::Between { least, greatest } => (*least <= value) & (value <= *greatest),
            Test::Among { levels, negated } => {
                (levels.get(levels.partition_point(|&level| level < value)) == Some(&value))
                    != *negated
            }
        }
    }

    /// The values at which the answer may change.
    pub fn cuts(&self) -> Vec<f64> {
        match &self.test {
            Test::Between { least, greatest } => {
                let lower = least.is_finite().then_some(*least);
                lower.into_iter().chain(greatest.is_finite().then(|| greatest.next_up())).collect()
            }
            Test::Among { levels, .. } => levels.iter().flat_map(|&x| [x, x.next_up()]).collect(),
        }
    }
}
