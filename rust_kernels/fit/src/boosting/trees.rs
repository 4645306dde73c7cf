//! Growing a feature's tree of regions on a model's residuals.

use super::loss::Residuals;
use super::splits::{Coarse, Node, Parting, Test, View};

/// The rows of `region` that fail `test` become the next region.
pub struct Split {
    pub region: usize,
    pub by: usize,
    pub test: Test,
    pub parting: Parting,
}

/// The search for one feature's splits.
pub struct Growth<'a> {
    pub features: &'a [Coarse],
    /// Those of each output.
    pub residuals: &'a [Residuals],
    pub feature: usize,
    /// The features that a split may look at.
    pub by: &'a [usize],
    pub min_rows: usize,
    /// The least gain that a split must have, after the multiple-testing penalty.
    pub min_gain: f64,
    /// The penalty is this many residual variances times the log of the number of candidates.
    pub charge: f64,
}

impl Growth<'_> {
    fn node<'r>(&self, rows: &'r [u32]) -> Node<'r> {
        let feature = &self.features[self.feature];
        let view = |residuals: &Residuals| {
            let mut sums = vec![(0.0, f64::MIN_POSITIVE); feature.own_bins];
            for (&group, (y, h)) in feature.groups.iter().zip(&residuals.shapes[self.feature]) {
                let sum = &mut sums[usize::from(group)];
                *sum = (sum.0 + y * h, sum.1 + h);
            }
            let shape: Vec<_> = sums.iter().map(|sum| sum.0 / sum.1).collect();
            View::new(rows, feature, &shape, residuals)
        };
        Node::new(rows, self.residuals.iter().map(view).collect(), self.min_rows)
    }

    /// The node's best split on a feature with its penalised gain, if that is positive.
    fn worthwhile(&self, node: &Node, by: usize) -> Option<(f64, Parting)> {
        let parting = node.best_parting(&self.features[by])?;
        let worth = parting.gain - self.charge * node.noise * (parting.choices + 1.0);
        (worth > self.min_gain).then_some((worth, parting))
    }

    /// For each of `by`, the total penalised gain of splitting every region once on it.
    pub fn worths(&self, regions: &[u8], count: usize) -> Vec<f64> {
        let mut worths = vec![0.0; self.by.len()];
        for rows in rows_by_region(regions, count) {
            let node = self.node(&rows);
            for (total, &by) in worths.iter_mut().zip(self.by) {
                *total += self.worthwhile(&node, by).map_or(0.0, |found| found.0);
            }
        }
        worths
    }

    /// Split while it is worthwhile, changing `regions`. Each region may go as many levels
    /// deeper as its `room`. `columns` holds the features' values, one after another.
    pub fn grow(&self, regions: &mut [u8], mut room: Vec<usize>, columns: &[f64]) -> Vec<Split> {
        let mut members = rows_by_region(regions, room.len());
        let mut open: std::collections::VecDeque<_> = (0..room.len()).collect();
        let mut splits = Vec::new();
        while let Some(region) = open.pop_front() {
            if room[region] == 0 || members.len() >= MAX_REGIONS {
                continue;
            }
            let node = self.node(&members[region]);
            let found = self.by.iter().filter_map(|&by| Some((self.worthwhile(&node, by)?, by)));
            let Some(((_, parting), by)) = found.max_by(|a, b| a.0.0.total_cmp(&b.0.0)) else {
                continue;
            };
            let (coarse, values) = (&self.features[by], &columns[by * regions.len()..]);
            let test = if coarse.ordered {
                node.threshold(parting, coarse, values)
            } else {
                Test::Among(parting.left)
            };
            let goes_left = |row: usize| match test {
                Test::Below { missing, .. } if values[row].is_nan() => missing,
                Test::Below { threshold, .. } => values[row] < threshold,
                Test::Among(sides) => sides >> coarse.side[row] & 1 == 1,
            };
            let (left, right): (Vec<u32>, Vec<u32>) =
                members[region].iter().partition(|&&row| goes_left(row as usize));
            if left.is_empty() || right.is_empty() {
                continue;
            }
            for &row in &right {
                regions[row as usize] = members.len() as u8;
            }
            open.extend([region, members.len()]);
            members[region] = left;
            members.push(right);
            room[region] -= 1;
            room.push(room[region]);
            splits.push(Split { region, by, test, parting });
        }
        splits
    }
}

/// The most leaves that a model's feature may have.
const MAX_REGIONS: usize = 64;

fn rows_by_region(regions: &[u8], count: usize) -> Vec<Vec<u32>> {
    let mut members = vec![Vec::new(); count];
    for (row, &region) in regions.iter().enumerate() {
        members[usize::from(region)].push(row as u32);
    }
    members
}
