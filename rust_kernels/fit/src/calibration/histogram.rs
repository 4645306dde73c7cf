//! A category's labelled logits in bounded memory: for each class and logit bin, the sums of
//! `w`, `w z`, `w z²` and `w²`. Histograms can be added, scaled and subtracted.
//!
//! The bins and the order of the cells are part of the stored form of a streaming calibrator.

use super::groups::{Groups, map_in_chunks};
use super::likelihood::Point;
use calm_core::math::sigmoid;

const BINS: usize = 24;
const SUMS: usize = 4;
pub const CELLS: usize = 2 * BINS * SUMS;
/// Larger logits count as this, so that one wild event cannot decide a slope.
const LOGIT_LIMIT: f64 = 50.0;
/// Bins are even in `z / (|z| + SPREAD)`: a third wide near 0, and wider in the tails.
const SPREAD: f64 = 4.0;
/// What rounding leaves of an event that was taken back, relative to the category's weight.
const RESIDUE: f64 = 1e-11;

pub type Histogram = [f64; CELLS];

#[derive(Clone, Copy, Default)]
pub struct Event {
    pub logit: f64,
    pub label: f64,
    /// Negative to take back an event that had this weight.
    pub weight: f64,
}

/// Count `event`, of which the fraction `kept` has not been forgotten.
fn add(histogram: &mut Histogram, event: Event, kept: f64) {
    let z = event.logit.clamp(-LOGIT_LIMIT, LOGIT_LIMIT);
    let bin = ((z / (z.abs() + SPREAD) + 1.0) * (BINS / 2) as f64) as usize;
    // Most labels are 0 or 1, and touch one class.
    let nearer = usize::from(event.label > 0.5);
    let shares = [1.0 - event.label, event.label];
    for class in [nearer, 1 - nearer].into_iter().filter(|&class| shares[class] > 0.0) {
        let sums = &mut histogram.as_chunks_mut::<SUMS>().0[class * BINS + bin];
        let weight = event.weight * kept * shares[class];
        for (sum, factor) in sums.iter_mut().zip([1.0, z, z * z, event.weight.abs()]) {
            *sum += weight * factor;
        }
    }
}

/// Give each event the next tick of its category's clock, from 1.
pub fn ticks(clocks: &[u64], codes: &[u32]) -> Vec<u64> {
    let mut clocks = clocks.to_vec();
    let tick = |&code: &u32| {
        clocks[code as usize] += 1;
        clocks[code as usize]
    };
    codes.iter().map(tick).collect()
}

/// Add events, each at its tick: a clock moves to its latest tick, and an event's weight halves
/// for every `half_life` ticks (which may be infinite) that it is behind.
pub fn learn(
    histograms: &mut [Histogram],
    clocks: &mut [u64],
    codes: &[u32],
    ticks: &[u64],
    events: impl Iterator<Item = Event>,
    half_life: f64,
) {
    let kept = |age: u64| (-(age as f64) / half_life).exp2();
    let before = clocks.to_vec();
    for (&code, &tick) in codes.iter().zip(ticks) {
        clocks[code as usize] = clocks[code as usize].max(tick);
    }
    for ((histogram, &now), then) in histograms.iter_mut().zip(&*clocks).zip(before) {
        if now > then && half_life.is_finite() {
            let factor = kept(now - then);
            *histogram = histogram.map(|cell| cell * factor);
        }
    }
    for ((&code, &tick), event) in codes.iter().zip(ticks).zip(events) {
        add(&mut histograms[code as usize], event, kept(clocks[code as usize] - tick));
    }
}

/// The points of each of `count` categories, without holding a histogram for each.
pub fn points_of_events(
    events: impl Iterator<Item = Event>,
    codes: &[u32],
    count: usize,
    threads: usize,
) -> Vec<Vec<Point>> {
    let groups = Groups::new(codes, count);
    let events = groups.gather(events);
    as_evidence(map_in_chunks(threads, &groups.ranges(), |rows| {
        let mut histogram = [0.0; CELLS];
        for &event in &events[rows.clone()] {
            add(&mut histogram, event, 1.0);
        }
        Reduced::of(&histogram)
    }))
}

pub fn points_of_histograms(histograms: &[Histogram]) -> Vec<Vec<Point>> {
    as_evidence(histograms.iter().map(Reduced::of).collect())
}

#[derive(Default)]
struct Reduced {
    /// They have each bin's weight, mean and variance: one where it holds one logit, else two.
    points: Vec<Point>,
    /// By class: the squared residuals of the raw logits, summed by `w` and by `w²`.
    by_weight: [f64; 2],
    by_squared_weight: [f64; 2],
}

impl Reduced {
    fn of(histogram: &Histogram) -> Self {
        let bins = histogram.as_chunks::<SUMS>().0;
        let least = RESIDUE * bins.iter().map(|sums| sums[0].abs()).sum::<f64>();
        let mut reduced = Self::default();
        for (index, &[weight, sum, squares, squared_weights]) in bins.iter().enumerate() {
            if weight <= least {
                continue;
            }
            let (class, label) = (index / BINS, (index / BINS) as f64);
            let mean = (sum / weight).clamp(-LOGIT_LIMIT, LOGIT_LIMIT);
            let spread = (squares / weight - mean * mean).max(0.0).sqrt().min(LOGIT_LIMIT);
            let logits = if spread < 1e-5 { &[mean][..] } else { &[mean - spread, mean + spread] };
            let share = weight / logits.len() as f64;
            reduced.points.extend(logits.iter().map(|&logit| Point {
                logit,
                label,
                weight: share,
            }));
            let squared_residual = (label - sigmoid(mean)).powi(2).max(1e-12);
            reduced.by_weight[class] += weight * squared_residual;
            reduced.by_squared_weight[class] += squared_weights.max(0.0) * squared_residual;
        }
        reduced
    }
}

/// A label sampled at 1 in 100 stands for 100 rows, but is the evidence of one. So each category's
/// weights are divided by their typical size, which makes its likelihood's curvature match its
/// variance. The classes count by their residuals in all categories: a category's own would tie
/// its say to its labels. Weights of 1 stay 1.
fn as_evidence(categories: Vec<Reduced>) -> Vec<Vec<Point>> {
    let say = [0, 1].map(|class| categories.iter().map(|c| c.by_weight[class]).sum::<f64>());
    let rescaled = |mut category: Reduced| {
        let present = [0, 1].into_iter().filter(|&class| category.by_weight[class] > 0.0);
        let typical = |class: usize| category.by_squared_weight[class] / category.by_weight[class];
        let variance: f64 = present.clone().map(|class| say[class] * typical(class)).sum();
        let curvature: f64 = present.map(|class| say[class]).sum();
        for point in &mut category.points {
            point.weight *= if variance > 0.0 { curvature / variance } else { 0.0 };
        }
        category.points
    };
    categories.into_iter().map(rescaled).collect()
}
