//! From logits to probabilities, calibrated per category.

use super::{BLOCK_ROWS, VALUES_PER_THREAD};
use crate::input::{Column, LevelReader, Levels};
use crate::math::sigmoid;
use crate::simd::{Backend, Kernel, Lanes};
use crate::threads;
use std::hint::select_unpredictable;

/// `clip(sigmoid(slope · logit + bias))`, with a slope and a bias for each category.
pub struct Calibrator {
    categories: Levels,
    /// By slot.
    lines: Vec<(f64, f64)>,
    clip: (f64, f64),
}

impl Calibrator {
    /// `lines` has each category's slope and bias, then those for any other value.
    pub fn new(categories: Levels, mut lines: Vec<(f64, f64)>, clip: (f64, f64)) -> Self {
        let other = lines[categories.missing() as usize];
        lines.resize(categories.unreadable() as usize + 1, other);
        Self { categories, lines, clip }
    }

    /// With no column, every row takes the line for other values.
    pub fn on<'a>(&'a self, category: Option<&'a Column<'a>>) -> Calibration<'a> {
        let reader = category.map(|column| LevelReader::new(&self.categories, column));
        Calibration { calibrator: self, reader, is_counted: false }
    }
}

/// A calibrator and the column of categories that it is applied to.
pub struct Calibration<'a> {
    calibrator: &'a Calibrator,
    reader: Option<LevelReader<'a>>,
    is_counted: bool,
}

impl Calibration<'_> {
    /// Whether scoring is to flag and count the categories that are missing or unseen.
    #[must_use]
    pub fn counted(self, is_counted: bool) -> Self {
        Self { is_counted, ..self }
    }

    /// The slot of a missing category, if they are counted. With no categories, none is odd.
    pub(super) fn counted_from(&self) -> Option<u32> {
        Some(self.calibrator.categories.missing()).filter(|&slot| self.is_counted && slot > 0)
    }

    pub fn apply(&self, backend: Backend, threads: usize, logits: &[f64], out: &mut [f64]) {
        let blocks = logits.chunks(BLOCK_ROWS).zip(out.chunks_mut(BLOCK_ROWS)).enumerate();
        threads::share(
            threads.min(logits.len() / VALUES_PER_THREAD),
            blocks,
            || vec![0; logits.len().min(BLOCK_ROWS)],
            |slots, (index, (logits, out))| {
                let slots = &mut slots[..logits.len()];
                backend.run(Apply {
                    calibration: self,
                    start: index * BLOCK_ROWS,
                    logits,
                    slots,
                    out,
                });
            },
        );
    }
}

struct Apply<'a> {
    calibration: &'a Calibration<'a>,
    start: usize,
    logits: &'a [f64],
    slots: &'a mut [u32],
    out: &'a mut [f64],
}

impl Kernel for Apply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<L: Lanes>(self) {
        fill::<L>(Some(self.calibration), self.start, self.logits, self.slots, self.out);
    }
}

/// The probabilities of the block of `logits` at row `start`. `slots` is scratch.
#[inline(always)]
pub(super) fn fill<L: Lanes>(
    calibration: Option<&Calibration>,
    start: usize,
    logits: &[f64],
    slots: &mut [u32],
    out: &mut [f64],
) {
    let Some(Calibration { calibrator, reader, .. }) = calibration else {
        for (probability, &logit) in out.iter_mut().zip(logits) {
            *probability = sigmoid(logit);
        }
        return;
    };
    match reader {
        Some(reader) => reader.read::<L>(start, out, slots),
        None => slots.fill(calibrator.categories.missing()),
    }
    for ((shifted, &logit), &slot) in out.iter_mut().zip(logits).zip(&*slots) {
        let (slope, bias) = calibrator.lines[slot as usize];
        // Keeping the logit finite spares a slope of zero from making NaN.
        *shifted = slope * logit.clamp(f64::MIN, f64::MAX) + bias;
    }
    let (least, most) = calibrator.clip;
    for probability in out {
        *probability = sigmoid(*probability).clamp(least, most);
    }
}

/// Give each row the bytes of the first half of `classes` or, above one half, of the second.
#[inline(always)]
pub(super) fn label(classes: &[u8], probabilities: &[f64], labels: &mut [u8]) {
    let (negative, positive) = classes.split_at(classes.len() / 2);
    if let (Ok(negative), Ok(positive)) = (negative.try_into(), positive.try_into()) {
        // Numbers, which this loop vectorises.
        let [negative, positive] = [negative, positive].map(u64::from_ne_bytes);
        for (label, &p) in labels.as_chunks_mut().0.iter_mut().zip(probabilities) {
            *label = select_unpredictable(p > 0.5, positive, negative).to_ne_bytes();
        }
    } else if !labels.is_empty() {
        for (label, &p) in labels.chunks_exact_mut(negative.len()).zip(probabilities) {
            label.copy_from_slice(select_unpredictable(p > 0.5, positive, negative));
        }
    }
}
