//! Finding each row's largest contributions, by an insertion sort that runs across rows.

use super::outputs::Ranks;
use crate::contributions::{NO_REGION, ReasonPlan};
use crate::scores::Direction;
use crate::simd::{Lanes, apart};
use std::hint::select_unpredictable as select;

const SIGN: u64 = 1 << 63;
const RUN: usize = 8;

/// One rank of a run of rows. A contribution is a key to rank by, and a tag that holds the
/// amount's sign and one more than the reason's index.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Place {
    keys: [f64; RUN],
    tags: [u64; RUN],
}

/// One thread's working memory for reasons.
#[derive(Default)]
pub(super) struct Ranking {
    /// A column for each output and feature.
    contributions: Vec<[f64; RUN]>,
    /// A block for each split feature.
    regions: Vec<i32>,
    /// The runs in a column. An odd number spreads a run's columns over the cache's sets.
    stride: usize,
}

impl Ranking {
    pub fn new(plan: &ReasonPlan, rows: usize, outputs: usize) -> Self {
        let stride = rows.div_ceil(RUN) | 1;
        let mut regions = vec![0; plan.blocks * stride * RUN];
        regions[NO_REGION as usize * stride * RUN..][..stride * RUN].fill(-1);
        let contributions = vec![[0.0; RUN]; outputs * plan.feature_blocks.len() * stride];
        Self { contributions, regions, stride }
    }

    /// Where a block's contributions and regions go.
    #[inline(always)]
    pub fn inputs<'a>(
        &'a mut self,
        plan: &'a ReasonPlan,
        rows: usize,
    ) -> (Vec<&'a mut [f64]>, Regions<'a>) {
        let columns = self.contributions.chunks_exact_mut(self.stride);
        let regions = Regions { plan, all: &mut self.regions, length: self.stride * RUN, rows };
        (columns.map(|column| &mut column.as_flattened_mut()[..rows]).collect(), regions)
    }

    /// Rank the contributions. Of many classes, each row takes those to its own one of `classes`.
    #[inline(always)]
    pub fn write<L: Lanes>(
        &mut self,
        plan: &ReasonPlan,
        classes: Option<&[u32]>,
        direction: Direction,
        out: &mut Ranks,
    ) {
        let (length, rows) = (self.stride * RUN, out.amounts[0].len());
        let all = self.contributions.as_flattened_mut();
        if let Some(classes) = classes {
            let features = plan.feature_blocks.len();
            for j in 0..features {
                for (row, &class) in classes.iter().enumerate() {
                    all[j * length + row] = all[(class as usize * features + j) * length + row];
                }
            }
        }
        for members in &plan.members {
            for &j in &members[1..] {
                let (earlier, later) = all.split_at_mut(j * length);
                for (sum, amount) in earlier[members[0] * length..].iter_mut().zip(&later[..rows]) {
                    *sum += amount;
                }
            }
        }
        let empty = Place { keys: [plan.noise; RUN], tags: [0; RUN] };
        apart!(
            L,
            match out.amounts.len() {
                1 => self.rank(plan, direction, [empty; 1], out),
                2 => self.rank(plan, direction, [empty; 2], out),
                3 => self.rank(plan, direction, [empty; 3], out),
                4 => self.rank(plan, direction, [empty; 4], out),
                ranks => self.rank(plan, direction, vec![empty; ranks], out),
            }
        );
        let (blocks, known) = (&plan.reason_blocks[..], &self.regions[..]);
        for (reasons, regions) in out.features.iter().zip(&mut out.regions) {
            for (row, (&reason, region)) in reasons.iter().zip(&mut **regions).enumerate() {
                *region = known[blocks[(reason + 1) as usize] as usize * length + row];
            }
        }
    }

    /// An array of `places` stays in registers. An equal amount stays behind an earlier reason's.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "zipped iterators are not inlined here")]
    fn rank(
        &self,
        plan: &ReasonPlan,
        direction: Direction,
        mut places: impl AsMut<[Place]>,
        out: &mut Ranks,
    ) {
        let (keep, flip) = match direction {
            Direction::Up => (u64::MAX, 0),
            Direction::Down => (u64::MAX, SIGN),
            Direction::Either => (!SIGN, 0),
        };
        let (places, rows) = (places.as_mut(), out.amounts[0].len());
        let empty = places[0];
        for run in 0..rows.div_ceil(RUN) {
            places.fill(empty);
            for (tag, members) in (1..).zip(&plan.members) {
                let amounts = &self.contributions[members[0] * self.stride + run];
                let mut new = empty;
                for i in 0..RUN {
                    let bits = amounts[i].to_bits();
                    new.keys[i] = f64::from_bits((bits & keep) ^ flip);
                    new.tags[i] = (bits & SIGN) | tag;
                }
                // Each place that the new key beats takes what is carried down, and hands its own on.
                let mut carried = new;
                for place in &mut *places {
                    let old = *place;
                    for i in 0..RUN {
                        let beaten = new.keys[i] > old.keys[i];
                        place.keys[i] = select(beaten, carried.keys[i], old.keys[i]);
                        place.tags[i] = select(beaten, carried.tags[i], old.tags[i]);
                        carried.keys[i] = select(beaten, old.keys[i], carried.keys[i]);
                        carried.tags[i] = select(beaten, old.tags[i], carried.tags[i]);
                    }
                }
            }
            for (rank, place) in places.iter().enumerate() {
                let (mut amounts, mut reasons) = ([0.0; RUN], [0; RUN]);
                for i in 0..RUN {
                    let signed = place.keys[i].copysign(f64::from_bits(place.tags[i]));
                    amounts[i] = select(place.tags[i] == 0, 0.0, signed);
                    reasons[i] = place.tags[i] as i32 - 1;
                }
                put(out.amounts[rank], run, amounts);
                put(out.features[rank], run, reasons);
            }
        }
    }
}

#[inline(always)]
fn put<T: Copy>(out: &mut [T], run: usize, values: [T; RUN]) {
    let (runs, rest) = out.as_chunks_mut::<RUN>();
    match runs.get_mut(run) {
        Some(out) => *out = values,
        None => rest.copy_from_slice(&values[..rest.len()]),
    }
}

pub(super) struct Regions<'a> {
    plan: &'a ReasonPlan,
    all: &'a mut [i32],
    length: usize,
    rows: usize,
}

impl Regions<'_> {
    /// Where the regions of a split feature go.
    #[inline(always)]
    pub fn of(&mut self, feature: usize) -> &mut [i32] {
        &mut self.all[self.plan.feature_blocks[feature] as usize * self.length..][..self.rows]
    }
}
