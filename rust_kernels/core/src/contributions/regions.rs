//! Sharing out the term of a feature that has regions.

use super::leaf_game::{Payoff, payoffs};
use crate::compiled::{CompiledFeature, Table};
use crate::definition::FeatureStatistics;
use crate::rules::Rule;

/// A larger table would cost more to fill, and to keep in the cache, than it saves.
const MOST_TABLED: usize = 1 << 20;

pub struct SplitTerm {
    /// The features that get a part: the host, and then the others that its rules look at.
    pub players: Vec<usize>,
    /// The gate of the host's conditions on itself.
    own_gate: Option<usize>,
    /// For each leaf: the gate and the player of each of its conditions on others.
    conditions: Vec<Vec<(usize, usize)>>,
    /// For each output: what is taken off the fallback curve, and each leaf's payoffs.
    games: Vec<(f64, Vec<Vec<Payoff>>)>,
    pub tabled: Option<Tabled>,
}

/// `SplitTerm::share_out` for every bin and class. A class is a set of rows for which each gate
/// leaves the same leaves open.
pub struct Tabled {
    /// For each gate and bin, its part of the class's index.
    pub steps: Vec<Vec<u32>>,
    /// For each class, the leaves that all gates leave open.
    pub open: Vec<u64>,
    /// For each output: by class, the host's bin, and player.
    pub parts: Vec<Vec<f64>>,
}

impl SplitTerm {
    /// `budget` is how many entries may still be tabled.
    pub fn new<'a>(
        host: usize,
        rules: &[Rule],
        feature: &CompiledFeature,
        outputs: impl Iterator<Item = (&'a FeatureStatistics, f64)>,
        budget: &mut usize,
    ) -> Self {
        let gated: Vec<_> = feature.gates.iter().map(|gate| gate.feature).collect();
        let players: Vec<_> =
            [host].into_iter().chain(gated.iter().copied().filter(|&k| k != host)).collect();
        let place = |among: &[usize], k: usize| among.partition_point(|&other| other < k);
        let conditions = |rule: &Rule| {
            let others = rule.iter().map(|condition| condition.feature).filter(|&k| k != host);
            others.map(|k| (place(&gated, k), 1 + place(&players[1..], k))).collect()
        };
        let mut term = Self {
            own_gate: gated.binary_search(&host).ok(),
            conditions: rules.iter().map(conditions).collect(),
            games: outputs
                .map(|(of, centre)| (centre, of.leaves.iter().map(payoffs).collect()))
                .collect(),
            players,
            tabled: None,
        };
        term.tabled = term.tabulate(feature, budget);
        term
    }

    /// For each leaf, its payoffs to one output as constants and slopes.
    pub fn payoffs(&self, output: usize) -> Vec<Vec<[f64; 2]>> {
        let pairs = |game: &Vec<Payoff>| game.iter().map(|p| [p.constant, p.slope]).collect();
        self.games[output].1.iter().map(pairs).collect()
    }

    /// Write each player's part for one row. `open` has the leaves that each gate leaves open, and
    /// `bin` and `value` are the host's.
    pub fn share_out(
        &self,
        feature: &CompiledFeature,
        output: usize,
        open: &[u64],
        (bin, value): (usize, f64),
        parts: &mut [f64],
    ) {
        let (centre, games) = &self.games[output];
        let curve =
            |region: usize| feature.tables[output].at(region * feature.bins as usize + bin, value);
        let fallback = curve(games.len());
        parts.fill(0.0);
        parts[0] = fallback - centre;
        for (leaf, (conditions, game)) in self.conditions.iter().zip(games).enumerate() {
            let holds = |gate: usize| open[gate] >> leaf & 1 == 1;
            let height = if self.own_gate.is_none_or(holds) { curve(leaf) - fallback } else { 0.0 };
            let pattern =
                conditions.iter().rfold(0, |bits, &(gate, _)| bits << 1 | usize::from(holds(gate)));
            let players = [0].into_iter().chain(conditions.iter().map(|&(_, player)| player));
            for (player, payoff) in players.zip(&game[pattern * (conditions.len() + 1)..]) {
                parts[player] += payoff.constant + payoff.slope * height;
            }
        }
    }

    fn tabulate(&self, feature: &CompiledFeature, budget: &mut usize) -> Option<Tabled> {
        feature.tables.iter().all(|table| matches!(table, Table::Flat(_))).then_some(())?;
        let distinct = feature.gates.iter().map(|gate| {
            let mut masks = gate.leaves.clone();
            masks.sort_unstable();
            masks.dedup();
            masks
        });
        let distinct: Vec<_> = distinct.collect();
        let classes =
            distinct.iter().try_fold(1_usize, |count, masks| count.checked_mul(masks.len()))?;
        let (bins, players) = (feature.bins as usize, self.players.len());
        let entries =
            classes.checked_mul(bins * players).filter(|&entries| entries <= MOST_TABLED)?;
        *budget = budget.checked_sub(entries * self.games.len())?;

        let (mut stride, mut steps) = (1, Vec::new());
        for (gate, masks) in feature.gates.iter().zip(&distinct) {
            let step = |open: &u64| (stride * masks.partition_point(|mask| mask < open)) as u32;
            steps.push(gate.leaves.iter().map(step).collect());
            stride *= masks.len();
        }
        let mut tabled =
            Tabled { steps, open: Vec::new(), parts: vec![vec![0.0; entries]; self.games.len()] };
        for class in 0..classes {
            let (mut rest, mut open) = (class, Vec::new());
            for masks in &distinct {
                open.push(masks[rest % masks.len()]);
                rest /= masks.len();
            }
            tabled.open.push(open.iter().fold(u64::MAX, |all, open| all & open));
            for (output, table) in tabled.parts.iter_mut().enumerate() {
                let cells = table[class * bins * players..].chunks_exact_mut(players).take(bins);
                for (bin, parts) in cells.enumerate() {
                    self.share_out(feature, output, &open, (bin, f64::NAN), parts);
                }
            }
        }
        Some(tabled)
    }
}
