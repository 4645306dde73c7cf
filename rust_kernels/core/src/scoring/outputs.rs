//! The part of the caller's buffers that some rows' results go to.

use crate::scores::Buffers;
use std::ops::Range;

/// A slice has an entry for each row, or is empty if it is not wanted. A matrix is its columns.
pub(super) struct Outputs<'a> {
    pub score: Vec<&'a mut [f64]>,
    pub flags: &'a mut [u8],
    pub linked: Linked<'a>,
    pub contributions: Vec<&'a mut [f64]>,
    pub term_values: Vec<&'a mut [f64]>,
    pub reasons: Ranks<'a>,
}

/// What the link makes of the score.
pub(super) struct Linked<'a> {
    pub prediction: &'a mut [f64],
    pub probability: Vec<&'a mut [f64]>,
    pub spellings: &'a [u8],
    pub labels: &'a mut [u8],
    pub label_bytes: usize,
}

/// A column for each rank, largest first.
pub(super) struct Ranks<'a> {
    pub features: Vec<&'a mut [i32]>,
    pub regions: Vec<&'a mut [i32]>,
    pub amounts: Vec<&'a mut [f64]>,
}

impl<'a> Outputs<'a> {
    pub fn new(buffers: &'a mut Buffers, rows: Range<usize>) -> Self {
        let (all, label_bytes) = (buffers.rows, buffers.labels.len() / buffers.rows);
        Self {
            score: columns(buffers.score, all, &rows),
            flags: part(buffers.flags, 1, &rows),
            linked: Linked {
                prediction: part(buffers.prediction, 1, &rows),
                probability: columns(buffers.probability, all, &rows),
                spellings: buffers.spellings,
                labels: part(buffers.labels, label_bytes, &rows),
                label_bytes,
            },
            contributions: columns(buffers.contributions, all, &rows),
            term_values: columns(buffers.term_values, all, &rows),
            reasons: Ranks {
                features: columns(buffers.reason_features, all, &rows),
                regions: columns(buffers.reason_regions, all, &rows),
                amounts: columns(buffers.reason_amounts, all, &rows),
            },
        }
    }

    /// The outputs of the first `rows`, which leave `self`.
    pub fn split_off(&mut self, rows: usize) -> Self {
        let Self { linked, reasons, .. } = self;
        Self {
            linked: Linked {
                prediction: front(&mut linked.prediction, rows),
                probability: fronts(&mut linked.probability, rows),
                spellings: linked.spellings,
                labels: front(&mut linked.labels, rows * linked.label_bytes),
                label_bytes: linked.label_bytes,
            },
            reasons: Ranks {
                features: fronts(&mut reasons.features, rows),
                regions: fronts(&mut reasons.regions, rows),
                amounts: fronts(&mut reasons.amounts, rows),
            },
            score: fronts(&mut self.score, rows),
            flags: front(&mut self.flags, rows),
            contributions: fronts(&mut self.contributions, rows),
            term_values: fronts(&mut self.term_values, rows),
        }
    }
}

fn part<'a, T>(buffer: &'a mut [T], each: usize, rows: &Range<usize>) -> &'a mut [T] {
    if buffer.is_empty() { buffer } else { &mut buffer[rows.start * each..rows.end * each] }
}

fn columns<'a, T>(matrix: &'a mut [T], all: usize, rows: &Range<usize>) -> Vec<&'a mut [T]> {
    if matrix.is_empty() {
        return Vec::new();
    }
    matrix.chunks_exact_mut(all).map(|column| &mut column[rows.clone()]).collect()
}

#[allow(clippy::mut_mut, reason = "the slice itself is shortened")]
fn front<'a, T>(slice: &mut &'a mut [T], rows: usize) -> &'a mut [T] {
    slice.split_off_mut(..rows.min(slice.len())).unwrap_or_default()
}

fn fronts<'a, T>(slices: &mut [&'a mut [T]], rows: usize) -> Vec<&'a mut [T]> {
    slices.iter_mut().map(|slice| front(slice, rows)).collect()
}
