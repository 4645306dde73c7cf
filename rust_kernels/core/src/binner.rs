//! Finding how many cuts a value has passed, in a few instructions whatever their number.
//!
//! A monotone function sends the value to a bucket, a table gives the first cut of that bucket,
//! and one vector comparison counts the bucket's cuts that the value has passed. A back end
//! that can look up a vector at a time searches a few cuts as a binary tree instead.

use crate::simd::{Lanes, RUN, load, prefetch};

/// A larger search tree takes more instructions than the buckets do.
const MOST_NODES: usize = 128;

/// Buckets by the bits of `|value − centre| + knee`: of equal width within `knee` of the centre,
/// and widening geometrically beyond it, so that heavy tails do not crowd them.
#[derive(Clone, Copy, Debug)]
struct Buckets {
    lowest: f64,
    highest: f64,
    centre: f64,
    knee: f64,
    shift: u32,
    /// The centre's bucket.
    middle: u64,
    /// The bucket for NaN, which is the last.
    missing: u64,
}

impl Buckets {
    fn new((lowest, highest): (f64, f64), centre: f64, knee: f64, budget: usize) -> Self {
        let reach = |end: f64| ((end - centre).abs() + knee).to_bits() - knee.to_bits();
        let (below, above) = (reach(lowest), reach(highest));
        let fits = |&shift: &u32| (below >> shift) + (above >> shift) <= budget as u64;
        let shift = (0..63).find(fits).unwrap_or(63);
        let middle = below >> shift;
        Self {
            lowest,
            highest,
            centre,
            knee,
            shift,
            middle,
            missing: middle + (above >> shift) + 1,
        }
    }

    /// Never above `self.missing`.
    #[inline(always)]
    fn of(&self, value: f64) -> u32 {
        let raised = if value > self.lowest { value } else { self.lowest };
        let offset = (if raised < self.highest { raised } else { self.highest }) - self.centre;
        let steps =
            (offset.abs() + self.knee).to_bits().wrapping_sub(self.knee.to_bits()) >> self.shift;
        let bucket =
            self.middle.wrapping_add(if offset < 0.0 { steps.wrapping_neg() } else { steps });
        ((if value.is_nan() { self.missing } else { bucket }) as u32).min(self.missing as u32)
    }

    /// The most cuts that share a bucket.
    fn crowd(&self, cuts: &[f64]) -> usize {
        cuts.chunk_by(|&a, &b| self.of(a) == self.of(b)).map(<[f64]>::len).max().unwrap_or(0)
    }

    /// The least crowded of a few layouts, with its crowd.
    fn best_for(cuts: &[f64]) -> (Self, usize) {
        let finite = &cuts[..cuts.partition_point(|cut| cut.is_finite())];
        let quantile =
            |q: usize| finite.get(finite.len().saturating_sub(1) * q / 2).map_or(0.0, |&x| x);
        let ends = (quantile(0), quantile(2));
        let span = (ends.1 - ends.0).min(f64::MAX / 4.0);
        let centres = [quantile(1), ends.0, ends.1, 0.0_f64.clamp(ends.0, ends.1)];
        let mut best: Option<(Self, usize)> = None;
        // More buckets take more of the cache, but less time than a step of binary search.
        for budget in [2, 4].map(|buckets_per_cut| buckets_per_cut * cuts.len() + 64) {
            for halvings in [0, 2, 4, 6, 8, 11, 14, 18, 24, 32, 48, 96] {
                for centre in centres {
                    let buckets = Self::new(ends, centre, span * 0.5_f64.powi(halvings), budget);
                    let crowd = buckets.crowd(cuts);
                    if crowd <= 2 {
                        return (buckets, crowd);
                    }
                    best = best.filter(|&(_, least)| least <= crowd).or(Some((buckets, crowd)));
                }
            }
        }
        best.expect("at least one layout was tried")
    }
}

/// Bin `b` holds the values that are at or above exactly `b` cuts. NaN has the bin after the last.
#[derive(Clone, Debug)]
pub struct Binner {
    /// The cuts, then enough NaN for a search from any start.
    padded: Vec<f64>,
    count: usize,
    buckets: Buckets,
    /// For each bucket, how many cuts lie in earlier ones.
    starts: Vec<u32>,
    /// A power of two, from 2 up, that no bucket's cuts outnumber.
    window: usize,
    /// The cuts as `Lanes::descend` takes them, unless there are too many.
    tree: Box<[f64]>,
}

/// The sorted `cuts` in breadth-first order. The spare nodes are NaN, which no value passes.
fn search_tree(cuts: &[f64]) -> Box<[f64]> {
    let nodes = (cuts.len() + 1).next_power_of_two().max(16);
    let cut = |node: usize| {
        let below = nodes.ilog2() - node.checked_ilog2()? - 1;
        cuts.get(((2 * node + 1) << below) - nodes - 1).copied()
    };
    (0..if nodes <= MOST_NODES { nodes } else { 0 }).map(|n| cut(n).unwrap_or(f64::NAN)).collect()
}

impl Binner {
    /// `cuts` may be in any order and repeat. NaN and −∞ are no cuts.
    pub fn new(mut cuts: Vec<f64>) -> Self {
        cuts.retain(|&cut| cut > f64::NEG_INFINITY);
        cuts.sort_unstable_by(f64::total_cmp);
        cuts.dedup();
        let count = cuts.len();
        let (buckets, crowd) = Buckets::best_for(&cuts);
        let mut starts = Vec::with_capacity(buckets.missing as usize + 1);
        for (index, &cut) in cuts.iter().enumerate() {
            starts.resize(buckets.of(cut) as usize + 1, index as u32);
        }
        starts.resize(buckets.missing as usize, count as u32);
        starts.push(u32::try_from(count + 1).expect("fewer than 2^32 cuts"));
        let window = crowd.next_power_of_two().max(2);
        let tree = search_tree(&cuts);
        cuts.resize(count + 1 + window, f64::NAN);
        Self { padded: cuts, count, buckets, starts, window, tree }
    }

    #[inline(always)]
    pub fn prefetch<L: Lanes>(&self) {
        prefetch::<L, _>(&self.starts);
        prefetch::<L, _>(&self.padded);
    }

    #[inline(always)]
    pub fn missing_bin(&self) -> u32 {
        self.count as u32 + 1
    }

    /// One value from each bin, in order: its lower edge, and NaN for the last.
    pub fn samples(&self) -> impl Iterator<Item = f64> + Clone {
        std::iter::once(f64::NEG_INFINITY).chain(self.padded[..=self.count].iter().copied())
    }

    /// Write each value's bin, which is never above `missing_bin`.
    #[inline(always)]
    pub fn bin<L: Lanes>(&self, values: &[f64], bins: &mut [u32]) {
        for (values, bins) in values.chunks(RUN).zip(bins.chunks_mut(RUN)) {
            match self.bins_by_tree::<L>(values) {
                Some(found) => bins.copy_from_slice(&found),
                None => _ = self.search::<L, _>(values, bins, |_, bin| bin as u32),
            }
        }
    }

    /// Replace each of `outs` by `combine` of it and the `table`'s entry for its value's bin.
    /// There are at most `RUN`. Returns whether any value was NaN.
    #[inline(always)]
    pub fn look_up<L: Lanes>(
        &self,
        values: &[f64],
        table: &[f64],
        outs: &mut [f64],
        combine: impl Fn(f64, f64) -> f64,
    ) -> bool {
        assert!(table.len() > self.missing_bin() as usize);
        if let (Some(bins), Some(outs)) =
            (self.bins_by_tree::<L>(values), outs.first_chunk_mut::<RUN>())
        {
            L::look_up(table, &bins, outs, |out, entry| *out = combine(*out, entry));
            return bins.iter().fold(false, |any, &bin| any | (bin == self.missing_bin()));
        }
        // SAFETY: no bin is above `missing_bin`.
        self.search::<L, _>(values, outs, |out, bin| combine(out, unsafe { load(table, bin) }))
    }

    /// The bins of a whole run of values, where the cuts and the back end suit a tree.
    #[inline(always)]
    fn bins_by_tree<L: Lanes>(&self, values: &[f64]) -> Option<[u32; RUN]> {
        let values: &[f64; RUN] = values.try_into().ok().filter(|_| !self.tree.is_empty())?;
        let mut bins = L::descend(&self.tree, values)?;
        for (bin, value) in bins.iter_mut().zip(values) {
            let passed = *bin - self.tree.len() as u32;
            *bin = std::hint::select_unpredictable(value.is_nan(), self.missing_bin(), passed);
        }
        Some(bins)
    }

    #[inline(always)]
    fn search<L: Lanes, T: Copy>(
        &self,
        values: &[f64],
        outs: &mut [T],
        take: impl Fn(T, usize) -> T,
    ) -> bool {
        assert!(values.len() == outs.len() && values.len() <= RUN);
        // The usual case is compiled again with constants, which unrolls its loops.
        if values.len() == RUN && self.window == 2 {
            self.search_within::<L, T>(2, &values[..RUN], &mut outs[..RUN], take)
        } else {
            self.search_within::<L, T>(self.window, values, outs, take)
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "adapters and closures may not be inlined")]
    fn search_within<L: Lanes, T: Copy>(
        &self,
        window: usize,
        values: &[f64],
        outs: &mut [T],
        take: impl Fn(T, usize) -> T,
    ) -> bool {
        let (layout, cuts, starts) = (self.buckets, &self.padded[..], &self.starts[..]);
        let (mut buckets, mut any_missing) = ([0; RUN], false);
        for (bucket, &value) in buckets.iter_mut().zip(values) {
            *bucket = layout.of(value);
            any_missing |= value.is_nan();
        }
        let (value_fours, last_values) = values.as_chunks::<4>();
        let (out_fours, last_outs) = outs.as_chunks_mut::<4>();
        // SAFETY: `starts` has an entry for every bucket. Each is at most `count + 1`, a search
        // reads `window` cuts from there at most, and `padded` is that long.
        unsafe {
            for (four, (outs, values)) in out_fours.iter_mut().zip(value_fours).enumerate() {
                let mut firsts = [0; 4];
                for i in 0..4 {
                    firsts[i] = load(starts, load(&buckets, 4 * four + i) as usize) as usize;
                }
                let mut half = window / 2;
                while half > 1 {
                    for i in 0..4 {
                        firsts[i] +=
                            half * usize::from(load(cuts, firsts[i] + half - 1) <= values[i]);
                    }
                    half /= 2;
                }
                let bins = L::pass_two_cuts(cuts, firsts, values);
                let mut taken = *outs;
                for i in 0..4 {
                    taken[i] = take(taken[i], bins[i]);
                }
                *outs = taken;
            }
        }
        for (i, (out, &value)) in last_outs.iter_mut().zip(last_values).enumerate() {
            let first = starts[buckets[4 * value_fours.len() + i] as usize] as usize;
            *out = take(*out, first + cuts[first..][..window].partition_point(|&c| c <= value));
        }
        any_missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::{Backend, Kernel};

    struct Bin<'a>(&'a Binner, &'a [f64]);

    impl Kernel for Bin<'_> {
        type Output = Vec<u32>;
        #[inline(always)]
        fn run<L: Lanes>(self) -> Vec<u32> {
            let mut bins = vec![0; self.1.len()];
            self.0.bin::<L>(self.1, &mut bins);
            bins
        }
    }

    fn draw(rng: &mut fastrand::Rng, spread: u64) -> f64 {
        match spread {
            0 => rng.f64(),
            1 => (rng.f64() * 20.0 - 10.0).exp(),
            2 => ((rng.f64() - 0.5) * std::f64::consts::PI).tan(),
            3 => f64::from(rng.i8(..)),
            4 => f64::from(rng.u8(..3)) * 1e9 + rng.f64() * 1e-5,
            _ => f64::from_bits(rng.u64(..)),
        }
    }

    #[test]
    fn every_back_end_counts_the_cuts_at_or_below_a_value() {
        let edges =
            [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN, 5e-324];
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = [0, 1, 2, 5, 15, 16, 31, 40, 64, 100, 127, 300][rng.usize(..12)];
            let mut cuts: Vec<_> = (0..count).map(|_| draw(&mut rng, seed % 6)).collect();
            cuts.extend(edges.iter().filter(|_| rng.u8(..8) == 0));
            let binner = Binner::new(cuts.clone());
            let mut values: Vec<_> =
                cuts.iter().flat_map(|c| [c.next_down(), *c, c.next_up()]).collect();
            values.extend((0..100).map(|_| draw(&mut rng, seed % 6)).chain(edges));

            cuts.retain(|&cut| cut > f64::NEG_INFINITY);
            cuts.sort_by(f64::total_cmp);
            cuts.dedup();
            let plain = |v: &f64| if v.is_nan() { cuts.len() + 1 } else { cuts.iter().filter(|&c| c <= v).count() } as u32;
            let expected: Vec<_> = values.iter().map(plain).collect();
            for backend in Backend::available() {
                assert_eq!(backend.run(Bin(&binner, &values)), expected, "seed {seed}");
            }
        }
    }

    #[test]
    fn heavy_tails_do_not_crowd_the_buckets() {
        let quantiles = (1..1024).map(|i| f64::from(i) / 1024.0);
        let cauchy = quantiles.clone().map(|q| ((q - 0.5) * std::f64::consts::PI).tan());
        assert!(Binner::new(cauchy.collect()).window <= 4);
        assert!(Binner::new(quantiles.map(|q| (q / (1.0 - q)).powi(2)).collect()).window <= 4);
    }
}
