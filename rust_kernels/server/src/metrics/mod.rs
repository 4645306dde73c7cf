//! What a worker has done. Each thread counts in a cell of its own, and a reader adds them up.
//!
//! Every label comes from a model or a method, and none from a request.

pub mod exposition;
mod histogram;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use calm_core::Scores;

use self::histogram::{Histogram, PROBABILITIES, SCORES, SECONDS};
use crate::locked;
use crate::models::Served;
use crate::refusal::{Code, code_name};

/// At most this many evenly spaced rows stand for a batch in the histograms of its results.
const SAMPLED_ROWS: usize = 256;

thread_local! {
    static CELL: Cell<usize> = const { Cell::new(0) };
}

/// Has the calling thread count in the cell `index`.
pub fn use_cell(index: usize) {
    CELL.set(index);
}

/// Of one version of a model, or of several together.
#[derive(Clone, Default)]
pub struct Counts {
    pub rows: u64,
    pub batches: u64,
    pub time: Duration,
    pub failures: u64,
    pub failure_time: Duration,
    /// When the latest batch was answered.
    pub last: Option<Instant>,
    missing: BTreeMap<String, u64>,
    unseen: BTreeMap<String, u64>,
    seconds: Histogram,
    probabilities: Histogram,
    scores: Histogram,
}

impl Counts {
    fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.batches += other.batches;
        self.time += other.time;
        self.failures += other.failures;
        self.failure_time += other.failure_time;
        self.last = self.last.max(other.last);
        for (ours, theirs) in
            [(&mut self.missing, &other.missing), (&mut self.unseen, &other.unseen)]
        {
            for (feature, &count) in theirs {
                add_to(ours, feature, count);
            }
        }
        self.seconds.merge(&other.seconds);
        self.probabilities.merge(&other.probabilities);
        self.scores.merge(&other.scores);
    }

    fn sample(&mut self, scores: &Scores) {
        let rows = scores.rows;
        let step = rows.div_ceil(SAMPLED_ROWS).max(1);
        let sampled = (if step > 1 { fastrand::usize(..step) } else { 0 }..rows).step_by(step);
        let weight = rows as f64 / sampled.len().max(1) as f64;
        if scores.probability.is_empty() {
            let values = scores.values();
            self.scores.add(SCORES, sampled.map(|row| values[row]), weight);
        } else if scores.probability.len() == rows {
            let values = sampled.map(|row| scores.probability[row]);
            self.probabilities.add(PROBABILITIES, values, weight);
        } else {
            // With many classes, it is the probability of the one that is predicted.
            let values =
                sampled.map(|row| scores.probability[scores.class[row] as usize * rows + row]);
            self.probabilities.add(PROBABILITIES, values, weight);
        }
    }
}

/// What the feedback store holds for a model.
pub struct FeedbackFigures {
    pub model: String,
    /// The mean log loss of what has been learned, before and after calibration.
    pub log_loss: Option<(f64, f64)>,
    pub held: u64,
    pub waiting: u64,
}

/// Each sample of a family: its labels' values, and its own.
pub type Measured = Vec<(Vec<String>, f64)>;

pub struct Metrics {
    measured: Mutex<BTreeMap<String, Measured>>,
    cells: Vec<ThreadCell>,
    /// Every version that has been served, with its place in each cell's `versions`.
    slots: Mutex<BTreeMap<(String, u64), usize>>,
    feedback: Mutex<Vec<FeedbackFigures>>,
}

/// Only a reader ever contends for its lock. It shares no cache line with the next.
#[derive(Default)]
#[repr(align(128))]
struct ThreadCell(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    versions: Vec<Option<Box<Counts>>>,
    /// By method and code.
    errors: BTreeMap<(&'static str, &'static str), u64>,
}

impl Tally {
    fn of(&mut self, served: &Served) -> &mut Counts {
        if self.versions.len() <= served.slot {
            self.versions.resize(served.slot + 1, None);
        }
        self.versions[served.slot].get_or_insert_default()
    }
}

impl Metrics {
    pub fn new(threads: usize) -> Self {
        let cells = (0..threads.max(1)).map(|_| ThreadCell::default()).collect();
        Self {
            cells,
            measured: Mutex::default(),
            slots: Mutex::default(),
            feedback: Mutex::default(),
        }
    }

    pub(crate) fn slot(&self, name: &str, version: u64) -> usize {
        let mut slots = locked(&self.slots);
        let next = slots.len();
        *slots.entry((name.to_owned(), version)).or_insert(next)
    }

    pub fn count_batch(&self, served: &Served, scores: &Scores, started: Instant) {
        let now = Instant::now();
        let mut tally = self.own_tally();
        let counts = tally.of(served);
        counts.rows += scores.rows as u64;
        counts.batches += 1;
        counts.time += now - started;
        counts.last = Some(now);
        counts.seconds.add(SECONDS, [(now - started).as_secs_f64()], 1.0);
        let names = served.predictor.input_names();
        for (totals, odd) in
            [(&mut counts.missing, &scores.missing), (&mut counts.unseen, &scores.unseen)]
        {
            for &(input, count) in odd {
                add_to(totals, &names[input], count as u64);
            }
        }
        if scores.rows > 0 {
            counts.sample(scores);
        }
    }

    pub fn count_failure(&self, served: &Served, started: Instant) {
        let mut tally = self.own_tally();
        let counts = tally.of(served);
        counts.failures += 1;
        counts.failure_time += started.elapsed();
    }

    pub fn count_error(&self, method: &'static str, code: Code) {
        *self.own_tally().errors.entry((method, code_name(code))).or_default() += 1;
    }

    pub fn set_feedback(&self, figures: Vec<FeedbackFigures>) {
        *locked(&self.feedback) = figures;
    }

    pub fn set_measured(&self, family: String, samples: Measured) {
        locked(&self.measured).insert(family, samples);
    }

    /// Over all threads, and over every file and calibrator that this version has had.
    pub fn counts_of(&self, served: &Served) -> Counts {
        let mut total = Counts::default();
        self.add_slot(served.slot, &mut total);
        total
    }

    /// For each model that has been asked to score, over all its versions.
    fn counts_by_model(&self) -> BTreeMap<String, Counts> {
        let mut models = BTreeMap::<String, Counts>::new();
        let slots = locked(&self.slots).clone();
        for ((name, _), slot) in slots {
            self.add_slot(slot, models.entry(name).or_default());
        }
        models.retain(|_, counts| counts.batches > 0);
        models
    }

    fn errors(&self) -> BTreeMap<(&'static str, &'static str), u64> {
        let mut errors = BTreeMap::new();
        for cell in &self.cells {
            for (&labels, count) in &locked(&cell.0).errors {
                *errors.entry(labels).or_default() += count;
            }
        }
        errors
    }

    fn add_slot(&self, slot: usize, total: &mut Counts) {
        for cell in &self.cells {
            if let Some(Some(counts)) = locked(&cell.0).versions.get(slot) {
                total.merge(counts);
            }
        }
    }

    fn own_tally(&self) -> MutexGuard<'_, Tally> {
        locked(&self.cells[CELL.get()].0)
    }
}

fn add_to(totals: &mut BTreeMap<String, u64>, feature: &str, count: u64) {
    match totals.get_mut(feature) {
        Some(total) => *total += count,
        None => drop(totals.insert(feature.to_owned(), count)),
    }
}
