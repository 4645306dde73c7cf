//! Keeping each row's largest contributions while its terms go by.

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
    /// The bits of an amount to keep and then to flip, to make its key.
    key_bits: (u64, u64),
    /// For each run, its places in order.
    places: Vec<Place>,
    /// The features whose terms wait, and their amounts and regions in whole runs.
    pending: Vec<u64>,
    amounts: Vec<f64>,
    regions: Vec<u32>,
}

impl Ranking {
    pub fn bytes_per_row(ranks: usize) -> usize {
        if ranks == 0 { 0 } else { 16 * ranks + 24 * MOST_PENDING }
    }

    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            key_bits: (0, 0),
            places: vec![],
            pending: vec![],
            amounts: vec![],
            regions: vec![],
        }
    }

    #[inline(always)]
    pub fn clear(&mut self, rows: usize, direction: Direction) {
        self.key_bits = match direction {
            Direction::Up => (u64::MAX, 0),
            Direction::Down => (u64::MAX, SIGN),
            Direction::Either => (!SIGN, 0),
        };
        // Every key beats NaN.
        let empty = Place { keys: [f64::NAN; RUN], tags: [0; RUN] };
        self.places.clear();
        self.places.resize(rows.div_ceil(RUN) * self.ranks, empty);
    }

    /// Features come in order, and an equal amount stays behind an earlier feature's.
    /// `regions` are ignored when there are no `leaves`.
    #[inline(always)]
    pub fn offer(&mut self, feature: usize, leaves: u32, regions: &[u32], amounts: &[f64]) {
        if self.ranks == 0 {
            return;
        }
        self.pending.push(feature as u64);
        self.amounts.extend_from_slice(amounts);
        self.amounts.resize(self.amounts.len().next_multiple_of(RUN), 0.0);
        if leaves > 0 {
            self.regions.extend(regions.iter().map(|&r| select(r == leaves, u32::MAX, r)));
        }
        self.regions.resize(self.amounts.len(), 0);
        if self.pending.len() == MOST_PENDING {
            self.rank_pending();
        }
    }

    #[inline(always)]
    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "an empty place holds NaN")]
    fn rank_pending(&mut self) {
        let (runs, (keep, flip)) = (self.places.len() / self.ranks, self.key_bits);
        let (amounts, regions) =
            (self.amounts.as_chunks::<RUN>().0, self.regions.as_chunks::<RUN>().0);
        for (run, places) in self.places.chunks_exact_mut(self.ranks).enumerate() {
            for (term, &feature) in self.pending.iter().enumerate() {
                let (amounts, regions) = (&amounts[term * runs + run], &regions[term * runs + run]);
                let mut new = Place { keys: [0.0; RUN], tags: [0; RUN] };
                for i in 0..RUN {
                    new.keys[i] = f64::from_bits((amounts[i].to_bits() & keep) ^ flip);
                    new.tags[i] =
                        (amounts[i].to_bits() & SIGN) | feature << 32 | u64::from(regions[i]);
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
        self.pending.clear();
        self.amounts.clear();
        self.regions.clear();
    }

    #[inline(always)]
    pub fn write(&mut self, ranks: &mut Ranks) {
        if self.ranks == 0 {
            return;
        }
        self.rank_pending();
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
fn unpack<'a, T: Copy>(
    out: &mut [T],
    mut places: impl Iterator<Item = &'a Place>,
    field: impl Fn(f64, u64) -> T,
) {
    let (runs, rest) = out.as_chunks_mut::<RUN>();
    for (run, place) in runs.iter_mut().zip(&mut places) {
        for i in 0..RUN {
            run[i] = field(place.keys[i], place.tags[i]);
        }
    }
    if let Some(place) = places.next() {
        for (i, out) in rest.iter_mut().enumerate() {
            *out = field(place.keys[i], place.tags[i]);
        }
    }
}
