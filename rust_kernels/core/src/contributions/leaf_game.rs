//! The Shapley values of one leaf, in closed form.
//!
//! The players are the leaf's own feature, the host, and the features of its other conditions.
//! With `f` the leaf's curve less the fallback, a coalition `S` of conditions that the row
//! satisfies is worth `f(x) · P` with the host and `M` without it, where `P` and `M` are the
//! statistics of the absent conditions. A coalition with a condition that fails is worth nothing.

use crate::definition::LeafStatistics;

/// A player's value is `constant + slope · f(x)`.
#[derive(Clone, Copy, Default)]
pub struct Payoff {
    pub constant: f64,
    pub slope: f64,
}

/// For each pattern of satisfied conditions: the host's payoff, and then each condition's.
pub fn payoffs(statistics: &LeafStatistics) -> Vec<Payoff> {
    let patterns = statistics.shares.len();
    let depth = patterns.trailing_zeros() as usize;
    let players = depth + 1;
    // The chance that a player's predecessors, in a random order, are a given set of that size.
    let mut weights = vec![1.0 / players as f64; players];
    for size in 1..players {
        weights[size] = weights[size - 1] * size as f64 / (players - size) as f64;
    }

    let mut table = vec![Payoff::default(); patterns * players];
    for (coalition, payoffs) in table.chunks_exact_mut(players).enumerate() {
        let (size, absent) = (coalition.count_ones() as usize, (patterns - 1) ^ coalition);
        let (share, mean) = (statistics.shares[absent], statistics.means[absent]);
        payoffs[0] = Payoff { constant: -weights[size] * mean, slope: weights[size] * share };
        for (condition, payoff) in payoffs[1..].iter_mut().enumerate() {
            *payoff = if coalition >> condition & 1 == 1 {
                Payoff { constant: weights[size - 1] * mean, slope: weights[size] * share }
            } else {
                Payoff { constant: -weights[size] * mean, slope: -weights[size + 1] * share }
            };
        }
    }
    // So far each entry is one coalition's part. A pattern has the parts of all its subsets.
    for condition in 0..depth {
        for pattern in (0..patterns).filter(|pattern| pattern >> condition & 1 == 1) {
            for player in 0..players {
                let without = table[(pattern ^ 1 << condition) * players + player];
                table[pattern * players + player].constant += without.constant;
                table[pattern * players + player].slope += without.slope;
            }
        }
    }
    table
}
