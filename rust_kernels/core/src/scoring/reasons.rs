//! Keeping each row's largest contributions while its terms go by.

use crate::simd::{Lanes, apart, prefetch};
use std::hint::select_unpredictable as select;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Up,
    Down,
    Either,
}

/// A slice for each rank, largest first.
#[derive(Default)]
pub struct Ranks<'a> {
    pub feature: Vec<&'a mut [i32]>,
    /// −1 is the fallback.
    pub region: Vec<&'a mut [i32]>,
    pub amount: Vec<&'a mut [f64]>,
}

const SIGN: u64 = 1 << 63;
const RUN: usize = 16;
/// Terms are ranked several at a time, so that a run's places are fetched once for them all.
const MOST_PENDING: usize = 16;

/// One rank of a run of rows. A contribution is a key to rank by, and a tag that holds the
/// amount's sign, the feature and the region.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Place {
    keys: [f64; RUN],
    tags: [u64; RUN],
}

impl Place {
    /// Write one `field` of the `run`'s rows, and start fetching where a later run's will go.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "zipped iterators are not inlined here")]
    fn unpack<L: Lanes, T: Copy + Default>(
        &self,
        out: &mut [T],
        run: usize,
        field: impl Fn(f64, u64) -> T,
    ) {
        // Writing straight to `out` would keep this loop from being vectorised.
        let mut fields = [T::default(); RUN];
        for i in 0..RUN {
            fields[i] = field(self.keys[i], self.tags[i]);
        }
        let (runs, rest) = out.as_chunks_mut::<RUN>();
        if let Some(later) = runs.get(run + 4) {
            prefetch::<L, T>(later);
        }
        match runs.get_mut(run) {
            Some(out) => *out = fields,
            None => rest.copy_from_slice(&fields[..rest.len()]),
        }
    }
}

/// Every key beats NaN.
const EMPTY: Place = Place { keys: [f64::NAN; RUN], tags: [0; RUN] };

/// The leading contributions of a block's rows. Every step is a select across rows.
pub(super) struct Ranking {
    ranks: usize,
    rows: usize,
    /// The bits of an amount to keep and then to flip, to make its key.
    key_bits: (u64, u64),
    /// For each run, its places in order. Empty until some terms have been ranked.
    places: Vec<Place>,
    /// The features whose terms wait, and whether each has regions.
    pending: Vec<(u64, bool)>,
    /// `stride` runs for each waiting term.
    amounts: Vec<[f64; RUN]>,
    regions: Vec<[i32; RUN]>,
    stride: usize,
}

impl Ranking {
    pub fn bytes_per_row(ranks: usize) -> usize {
        if ranks == 0 { 0 } else { 16 * ranks + 12 * MOST_PENDING }
    }

    pub fn new(rows: usize, ranks: usize, features: usize) -> Self {
        // An odd stride spreads a run's terms over the cache's sets.
        let stride = rows.div_ceil(RUN) | 1;
        let terms = if ranks == 0 { 1 } else { features.min(MOST_PENDING) };
        Self {
            ranks,
            rows,
            key_bits: (0, 0),
            places: vec![],
            pending: vec![],
            amounts: vec![[0.0; RUN]; terms * stride],
            regions: vec![[0; RUN]; terms * stride],
            stride,
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, rows: usize, direction: Direction) {
        self.rows = rows;
        self.key_bits = match direction {
            Direction::Up => (u64::MAX, 0),
            Direction::Down => (u64::MAX, SIGN),
            Direction::Either => (!SIGN, 0),
        };
        self.places.clear();
    }

    /// Where the amounts and regions of the next term to be offered go.
    #[inline(always)]
    pub fn next_term(&mut self) -> (&mut [f64], &mut [i32]) {
        let first = self.pending.len() * self.stride;
        (
            &mut self.amounts[first..].as_flattened_mut()[..self.rows],
            &mut self.regions[first..].as_flattened_mut()[..self.rows],
        )
    }

    /// Features come in order, and an equal amount stays behind an earlier feature's.
    #[inline(always)]
    pub fn offer<L: Lanes>(&mut self, feature: usize, has_regions: bool) {
        self.pending.push((feature as u64, has_regions));
        if self.pending.len() == MOST_PENDING {
            let mut places = std::mem::take(&mut self.places);
            places.resize(self.rows.div_ceil(RUN) * self.ranks, EMPTY);
            for (run, places) in places.chunks_exact_mut(self.ranks).enumerate() {
                self.rank_run::<L>(run, places);
            }
            self.places = places;
            self.pending.clear();
        }
    }

    /// Rank the last terms and write each run at once, so that the one overlaps the other.
    #[inline(always)]
    pub fn write<L: Lanes>(&mut self, out: &mut Ranks) {
        let mut places = vec![EMPTY; self.ranks];
        for run in 0..self.rows.div_ceil(RUN) {
            for (rank, place) in places.iter_mut().enumerate() {
                *place = *self.places.get(run * self.ranks + rank).unwrap_or(&EMPTY);
            }
            self.rank_run::<L>(run, &mut places);
            for (rank, place) in places.iter().enumerate() {
                let sign = f64::from_bits;
                place.unpack::<L, _>(out.amount[rank], run, |key, tag| key.copysign(sign(tag)));
                place.unpack::<L, _>(out.feature[rank], run, |_, tag| ((tag & !SIGN) >> 32) as i32);
                place.unpack::<L, _>(out.region[rank], run, |_, tag| tag as i32);
            }
        }
        self.pending.clear();
    }

    #[inline(always)]
    fn rank_run<L: Lanes>(&self, run: usize, places: &mut [Place]) {
        apart!(
            L,
            match places.len() {
                1 => self.rank_in_registers::<1>(run, places),
                2 => self.rank_in_registers::<2>(run, places),
                3 => self.rank_in_registers::<3>(run, places),
                4 => self.rank_in_registers::<4>(run, places),
                _ => self.rank(run, places),
            }
        );
    }

    #[inline(always)]
    fn rank_in_registers<const RANKS: usize>(&self, run: usize, places: &mut [Place]) {
        let places: &mut [Place; RANKS] = places.try_into().expect("a place for each rank");
        let mut held = *places;
        self.rank(run, &mut held);
        *places = held;
    }

    #[inline(always)]
    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "an empty place holds NaN")]
    fn rank(&self, run: usize, places: &mut [Place]) {
        let (keep, flip) = self.key_bits;
        for (term, &(feature, has_regions)) in self.pending.iter().enumerate() {
            let at = term * self.stride + run;
            let amounts = &self.amounts[at];
            let regions = if has_regions { &self.regions[at] } else { &[0; RUN] };
            let mut new = Place { keys: [0.0; RUN], tags: [0; RUN] };
            for i in 0..RUN {
                let bits = amounts[i].to_bits();
                new.keys[i] = f64::from_bits((bits & keep) ^ flip);
                new.tags[i] = (bits & SIGN) | feature << 32 | u64::from(regions[i] as u32);
            }
            // Each place that the new key beats takes what is carried down, and hands its own on.
            let mut carried = new;
            for place in &mut *places {
                let old = *place;
                for i in 0..RUN {
                    let beaten = !(new.keys[i] <= old.keys[i]);
                    place.keys[i] = select(beaten, carried.keys[i], old.keys[i]);
                    place.tags[i] = select(beaten, carried.tags[i], old.tags[i]);
                    carried.keys[i] = select(beaten, old.keys[i], carried.keys[i]);
                    carried.tags[i] = select(beaten, old.tags[i], carried.tags[i]);
                }
            }
        }
    }
}
