//! A sample of the rows that are scored, whose cost stays about the same whatever the traffic.
//!
//! One row in 2^level is taken. A version's level rises as its sample grows, and falls each time
//! the samples are taken away.

use std::mem;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use calm_core::input::{Column, Values};

use super::Rows;
use crate::locked;
use crate::models::Served;

const ROWS_PER_LEVEL: usize = 512;
const MOST_OF_A_BATCH: usize = 2048;
const HIGHEST_LEVEL: u32 = 30;
/// Versions that share a level are only sampled more thinly.
const LEVELS: usize = 256;

pub struct Sample {
    pub rows: Rows,
    /// How many rows each one stands for.
    pub weights: Vec<f64>,
}

pub struct Sampler {
    levels: [AtomicU32; LEVELS],
    samples: Mutex<Vec<Sample>>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { levels: [const { AtomicU32::new(0) }; LEVELS], samples: Mutex::default() }
    }
}

impl Sampler {
    pub fn offer(&self, served: &Arc<Served>, columns: &[Column]) {
        let (level, rows) = (&self.levels[served.slot % LEVELS], columns[0].rows());
        let step = (1_usize << level.load(Relaxed)).max(rows.div_ceil(MOST_OF_A_BATCH));
        let chosen = (fastrand::usize(..step)..rows).step_by(step);
        if chosen.len() == 0 {
            return;
        }
        let cells: Vec<_> =
            columns.iter().flat_map(|column| chosen.clone().map(|row| column.cell(row))).collect();
        let column = |cells| Column { values: Values::Cells(cells), validity: None };
        let columns: Vec<_> = cells.chunks(chosen.len()).map(column).collect();

        let mut samples = locked(&self.samples);
        let alike = samples.iter().rposition(|sample| Arc::ptr_eq(&sample.rows.served, served));
        let place = alike.unwrap_or_else(|| {
            samples.push(Sample { rows: Rows::new(served), weights: Vec::new() });
            samples.len() - 1
        });
        let Sample { rows, weights } = &mut samples[place];
        let before = weights.len();
        rows.append(&columns);
        weights.resize(before + chosen.len(), step as f64);
        if before / ROWS_PER_LEVEL < weights.len() / ROWS_PER_LEVEL {
            level.store((step.ilog2() + 1).min(HIGHEST_LEVEL), Relaxed);
        }
    }

    pub fn take(&self) -> Vec<Sample> {
        let mut samples = locked(&self.samples);
        for level in &self.levels {
            level.store(level.load(Relaxed).saturating_sub(1), Relaxed);
        }
        mem::take(&mut samples)
    }
}
