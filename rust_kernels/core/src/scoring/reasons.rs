//! Keeping each row's largest contributions while its terms go by.

use crate::simd::{Lanes, apart};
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

/// The leading contributions of a block's rows. Every step is a select across rows.
pub(super) struct Ranking {
    ranks: usize,
    rows: usize,
    /// The bits of an amount to keep and then to flip, to make its key.
    key_bits: (u64, u64),
    /// For each run, its places in order.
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
        // Every key beats NaN.
        let empty = Place { keys: [f64::NAN; RUN], tags: [0; RUN] };
        self.places.clear();
        self.places.extend(std::iter::repeat_n(empty, rows.div_ceil(RUN) * self.ranks));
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
            self.rank_pending::<L>();
        }
    }

    #[inline(always)]
    fn rank_pending<L: Lanes>(&mut self) {
        let mut places = std::mem::take(&mut self.places);
        apart!(
            L,
            for (run, places) in places.chunks_exact_mut(self.ranks).enumerate() {
                match places.len() {
                    1 => self.rank_in_registers::<1>(run, places),
                    2 => self.rank_in_registers::<2>(run, places),
                    3 => self.rank_in_registers::<3>(run, places),
                    4 => self.rank_in_registers::<4>(run, places),
                    _ => self.rank(run, places),
                }
            }
        );
        self.places = places;
        self.pending.clear();
    }

    #[inline(always)]
    fn rank_in_registers<const RANKS: usize>(&self, run: usize, places: &mut [Place]) {
        let mut held: [Place; RANKS] = places.try_into().expect("a place for each rank");
        self.rank(run, &mut held);
        places.copy_from_slice(&held);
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

    #[inline(always)]
    pub fn write<L: Lanes>(&mut self, ranks: &mut Ranks) {
        if self.ranks == 0 {
            return;
        }
        self.rank_pending::<L>();
        for rank in 0..self.ranks {
            let places = || self.places[rank..].iter().step_by(self.ranks);
            unpack(ranks.amount[rank], places(), |key, tag| key.copysign(f64::from_bits(tag)));
            unpack(ranks.feature[rank], places(), |_, tag| ((tag & !SIGN) >> 32) as i32);
            unpack(ranks.region[rank], places(), |_, tag| tag as i32);
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "zipped iterators are not inlined here")]
fn unpack<'a, T: Copy + Default>(
    out: &mut [T],
    places: impl Iterator<Item = &'a Place>,
    field: impl Fn(f64, u64) -> T,
) {
    let (runs, rest) = out.as_chunks_mut::<RUN>();
    for (run, place) in places.enumerate() {
        // Writing straight to `out` would keep this loop from being vectorised.
        let mut fields = [T::default(); RUN];
        for i in 0..RUN {
            fields[i] = field(place.keys[i], place.tags[i]);
        }
        match runs.get_mut(run) {
            Some(out) => *out = fields,
            None => rest.copy_from_slice(&fields[..rest.len()]),
        }
    }
}
