//! Calibration: a line for each category, applied to the score before the link.

use super::outputs::Linked;
use super::{BLOCK_ROWS, VALUES_PER_THREAD, links};
use crate::definition::{Label, Link};
use crate::errors::{ModelError, require};
use crate::input::{Column, LevelReader, Levels};
use crate::math::sigmoid;
use crate::simd::{Backend, Kernel, Lanes};
use crate::threads;

/// `link(slope · score + bias)`, with a slope for each category and a bias for each of its outputs.
pub struct Calibrator {
    link: Link,
    labels: Vec<Label>,
    categories: Levels,
    /// For each output, by slot.
    lines: Vec<Vec<(f64, f64)>>,
    /// The bounds on the probability of two classes.
    clip: (f64, f64),
}

impl Calibrator {
    /// `slopes` has each category's, and then one for any other value. `biases` has as many for
    /// each output.
    pub fn new(
        link: Link,
        labels: Vec<Label>,
        slopes: &[f64],
        biases: &[f64],
        clip: (f64, f64),
    ) -> Result<Self, ModelError> {
        let categories = Levels::new(&labels).ok_or_else(|| {
            ModelError("the calibrator has a category that is repeated or not finite".into())
        })?;
        require!(
            slopes.len() == labels.len() + 1
                && !biases.is_empty()
                && biases.len().is_multiple_of(slopes.len())
                && slopes.iter().chain(biases).all(|value| value.is_finite()),
            "the calibrator needs a finite slope and bias for each category"
        );
        require!(
            link != Link::Identity && (link == Link::Softmax) == (biases.len() > slopes.len()),
            "a calibrator has a bias for each class under the softmax, and one under another link"
        );
        require!(
            0.0 <= clip.0 && clip.0 <= clip.1 && clip.1 <= 1.0,
            "a calibrator cannot clip probabilities to {clip:?}"
        );
        let of_output = |biases: &[f64]| {
            let slots = (0..=categories.unreadable() as usize).map(|slot| slot.min(labels.len()));
            slots.map(|slot| (slopes[slot], biases[slot])).collect()
        };
        let lines = biases.chunks(slopes.len()).map(of_output).collect();
        Ok(Self { link, labels, categories, lines, clip })
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn categories(&self) -> &[Label] {
        &self.labels
    }

    pub fn outputs(&self) -> usize {
        self.lines.len()
    }

    /// With no column, every row takes the line for other values. `is_counted` says whether
    /// categories that are missing or unseen are to be flagged.
    pub(crate) fn on<'a>(
        &'a self,
        category: Option<&'a Column<'a>>,
        is_counted: bool,
    ) -> Calibration<'a> {
        let reader = category.map(|column| LevelReader::new(&self.categories, column));
        Calibration { calibrator: self, reader, is_counted }
    }

    /// Write the link's value for each of `logits`, in which a row's outputs lie together.
    pub fn apply(
        &self,
        logits: &[f64],
        category: Option<&Column>,
        out: &mut [f64],
        backend: Backend,
        threads: usize,
    ) {
        let calibration = &self.on(category, false);
        let (outputs, rows) = (self.outputs(), BLOCK_ROWS.div_ceil(self.outputs()));
        let blocks = logits.chunks(rows * outputs).zip(out.chunks_mut(rows * outputs)).enumerate();
        threads::share(
            threads.min(logits.len() / VALUES_PER_THREAD),
            blocks,
            || vec![0; logits.len().min(rows)],
            |slots, (index, (logits, out))| {
                let (start, slots) = (index * rows, &mut slots[..logits.len() / outputs]);
                backend.run(Apply { calibration, start, logits, slots, out });
            },
        );
    }
}

/// A calibrator and the column of categories that it is applied to.
pub(crate) struct Calibration<'a> {
    calibrator: &'a Calibrator,
    reader: Option<LevelReader<'a>>,
    is_counted: bool,
}

impl Calibration<'_> {
    /// The slot of a missing category, if they are counted. With no categories, none is odd.
    pub(super) fn counted_from(&self) -> Option<u32> {
        Some(self.calibrator.categories.missing()).filter(|&slot| self.is_counted && slot > 0)
    }

    /// Write the slots of the rows from `start` on. `buffer` is scratch.
    #[inline(always)]
    pub(super) fn read<L: Lanes>(&self, start: usize, buffer: &mut [f64], slots: &mut [u32]) {
        match &self.reader {
            Some(reader) => reader.read::<L>(start, buffer, slots),
            None => slots.fill(self.calibrator.categories.missing()),
        }
    }

    /// Write one output's calibrated scores.
    #[inline(always)]
    pub(super) fn shift(&self, output: usize, slots: &[u32], scores: &[f64], out: &mut [f64]) {
        let lines = &self.calibrator.lines[output][..];
        for ((shifted, &score), &slot) in out.iter_mut().zip(scores).zip(slots) {
            let (slope, bias) = lines[slot as usize];
            // Keeping the score finite spares a slope of zero from making NaN.
            *shifted = slope * score.clamp(f64::MIN, f64::MAX) + bias;
        }
    }

    #[inline(always)]
    pub(super) fn probabilities(&self, slots: &[u32], logits: &[f64], out: &mut [f64]) {
        self.shift(0, slots, logits, out);
        let (least, most) = self.calibrator.clip;
        for probability in out {
            *probability = sigmoid(*probability).clamp(least, most);
        }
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
        let Self { calibration, start, logits, slots, out } = self;
        calibration.read::<L>(start, &mut out[..slots.len()], slots);
        match calibration.calibrator.link {
            Link::Softmax => softmax_of_rows(calibration, slots, logits, out),
            Link::Log => links::log(Some((calibration, &*slots)), logits, None, out),
            Link::Logit | Link::Identity => calibration.probabilities(slots, logits, out),
        }
    }
}

/// The softmax works on a column for each class, so rows are transposed on the way in and out.
#[inline(always)]
fn softmax_of_rows(calibration: &Calibration, slots: &[u32], logits: &[f64], out: &mut [f64]) {
    let (rows, outputs) = (slots.len(), calibration.calibrator.outputs());
    let mut scores = vec![0.0; logits.len()];
    transpose(logits, outputs, &mut scores);
    let mut probabilities = vec![0.0; logits.len()];
    links::softmax(
        Some((calibration, slots)),
        &scores.chunks_exact_mut(rows).collect::<Vec<_>>(),
        &mut vec![0.0; rows * (outputs + 1)],
        &mut vec![0; rows],
        &mut Linked {
            prediction: &mut [],
            probability: probabilities.chunks_exact_mut(rows).collect(),
            spellings: &[],
            labels: &mut [],
            label_bytes: 0,
        },
    );
    transpose(&probabilities, rows, out);
}

fn transpose(matrix: &[f64], width: usize, out: &mut [f64]) {
    for (column, out) in out.chunks_exact_mut(matrix.len() / width).enumerate() {
        for (out, &value) in out.iter_mut().zip(matrix[column..].iter().step_by(width)) {
            *out = value;
        }
    }
}
