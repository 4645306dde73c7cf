//! Trying every split of some regions.

use super::LocalEffects;
use calm_core::threads;

/// Below this many rows, over all conditioners, starting a thread costs more than it saves.
const ROWS_A_THREAD: usize = 20_000;

/// A feature that a rule may look at, with each row's value reduced to one of `count` buckets.
/// The bucket numbered `count` holds the missing values.
pub struct Conditioner<'a> {
    pub buckets: &'a [u32],
    pub count: usize,
    /// Whether a split's left side is every bucket up to its own, or that bucket alone.
    pub ordered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub conditioner: usize,
    pub bucket: usize,
    /// The better side for missing values; `None` where the regions have none.
    pub missing_left: Option<bool>,
    /// That of the new regions, averaged by their weight.
    pub heterogeneity: f64,
}

/// The one split that, made in each of `regions`, leaves the least heterogeneity and at least
/// `min_rows` on every side. Of equals, the first wins.
pub fn best_split(
    effects: &LocalEffects,
    conditioners: &[Conditioner],
    regions: &[&[usize]],
    min_rows: usize,
    threads: usize,
) -> Option<Split> {
    let rows: usize = regions.iter().map(|rows| rows.len()).sum();
    let threads = threads.min(1 + rows * conditioners.len() / ROWS_A_THREAD);
    let splits = threads::map(threads, conditioners.iter().enumerate(), |(index, conditioner)| {
        let mut scores = vec![[0.0; 2]; conditioner.count];
        let mut any_missing = false;
        for rows in regions {
            any_missing |= add_scores(effects, conditioner, rows, min_rows as f64, &mut scores);
        }
        let sides = if any_missing { &[Some(false), Some(true)][..] } else { &[None] };
        lowest(scores.iter().enumerate().flat_map(|(bucket, scores)| {
            sides.iter().zip(scores).map(move |(&missing_left, &heterogeneity)| Split {
                conditioner: index,
                bucket,
                missing_left,
                heterogeneity,
            })
        }))
    });
    let best = lowest(splits.into_iter().flatten())?;
    let weight = effects.weight(regions.iter().copied().flatten());
    Some(Split { heterogeneity: best.heterogeneity / weight, ..best })
}

fn lowest(splits: impl Iterator<Item = Split>) -> Option<Split> {
    splits
        .filter(|split| split.heterogeneity.is_finite())
        .min_by(|a, b| a.heterogeneity.total_cmp(&b.heterogeneity))
}

/// Add one region's weight times heterogeneity after each split, with missing values on the
/// right and on the left. Returns whether the region has any.
fn add_scores(
    effects: &LocalEffects,
    conditioner: &Conditioner,
    rows: &[usize],
    min_rows: f64,
    scores: &mut [[f64; 2]],
) -> bool {
    let width = effects.width();
    let mut histogram = vec![0.0; (conditioner.count + 1) * width];
    for &row in rows {
        effects.add(row, &mut histogram[conditioner.buckets[row] as usize * width..][..width]);
    }
    let (known, missing) = histogram.split_at(conditioner.count * width);
    let mut total = vec![0.0; width];
    for sums in known.chunks_exact(width) {
        add(&mut total, sums, 1.0);
    }
    let score = |sums: &[f64]| {
        if sums[0] < min_rows { f64::INFINITY } else { sums[1] * effects.heterogeneity_of(sums) }
    };
    let score_with_missing = |sums: &[f64]| {
        let mut sums = sums.to_vec();
        add(&mut sums, missing, 1.0);
        score(&sums)
    };
    let (mut left, mut right) = (vec![0.0; width], vec![0.0; width]);
    for (sums, scores) in known.chunks_exact(width).zip(scores) {
        if !conditioner.ordered {
            left.fill(0.0);
        }
        add(&mut left, sums, 1.0);
        right.copy_from_slice(&total);
        add(&mut right, &left, -1.0);
        // A side of missing values alone might have an empty interval for its rule.
        if left[0] == 0.0 || right[0] == 0.0 {
            *scores = [f64::INFINITY; 2];
        } else {
            scores[0] += score(&left) + score_with_missing(&right);
            scores[1] += score_with_missing(&left) + score(&right);
        }
    }
    missing[0] > 0.0
}

fn add(sums: &mut [f64], other: &[f64], sign: f64) {
    for (sum, value) in sums.iter_mut().zip(other) {
        *sum += sign * value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every split's sides listed and measured afresh.
    fn plain_best(effects: &LocalEffects, by: &Conditioner, regions: &[&[usize]]) -> f64 {
        let mut best = f64::INFINITY;
        for (bucket, missing_left) in (0..by.count).flat_map(|b| [(b, false), (b, true)]) {
            let goes_left = |&row: &usize| match by.buckets[row] as usize {
                own if own == by.count => missing_left,
                own => own == bucket || by.ordered && own < bucket,
            };
            let mut sum = 0.0;
            for rows in regions {
                let sides: (Vec<_>, Vec<_>) = rows.iter().copied().partition(goes_left);
                for side in [sides.0, sides.1] {
                    let known = side.iter().any(|&row| by.buckets[row] as usize != by.count);
                    let weighted = effects.weight(&side) * effects.heterogeneity(&side);
                    sum += if known && side.len() >= 10 { weighted } else { f64::INFINITY };
                }
            }
            best = best.min(sum / effects.weight(regions.iter().copied().flatten()));
        }
        best
    }

    #[test]
    fn the_search_finds_what_trying_each_split_afresh_finds() {
        let (rows, cells) = (300, 4);
        let all: Vec<_> = (0..rows).collect();
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut draw = |n| (0..n).map(|_| rng.f64()).collect::<Vec<_>>();
            let whole_curves = seed % 2 == 0;
            let values = draw(if whole_curves { rows * cells } else { rows });
            let place = |u: f64| if whole_curves { u * 3.0 } else { (u * 4.0).floor() };
            let positions: Vec<_> = draw(rows).into_iter().map(place).collect();
            let weights = draw(rows);
            let buckets: Vec<_> = draw(rows).iter().map(|u| (u * 6.0) as u32).collect();
            let effects = LocalEffects::new(&values, &positions, &weights, cells).unwrap();
            let by = [Conditioner { buckets: &buckets, count: 5, ordered: seed % 4 < 2 }];
            let regions = [&all[..170], &all[170..]];

            let found = best_split(&effects, &by, &regions, 10, 1).unwrap();

            assert!((found.heterogeneity - plain_best(&effects, &by[0], &regions)).abs() < 1e-12);
        }
    }
}
