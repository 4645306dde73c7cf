//! Columns that lie side by side in a row-major matrix.
//!
//! Read one at a time, each would take a scalar load for every value. So a block of rows is first
//! transposed, a tile at a time, into columns that stay in the cache.

use super::{Column, Numbers, Values};
use crate::simd::{Entry, Kernel, Lanes, TILE};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use std::ops::Range;

/// A block of wider rows would not stay in the cache.
const MOST_COLUMNS: usize = 64;
/// Columns start this many words apart beyond their length, so that they share no cache set.
const GAP_WORDS: usize = 8;

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    first: Numbers<'a>,
    width: usize,
}

impl<'a> Matrix<'a> {
    /// The matrix whose columns these are, if they are in its order and it is worth transposing.
    pub fn of(columns: &[Column<'a>]) -> Option<Self> {
        let numbers = |column: &Column<'a>| match column.values {
            Values::Numbers(numbers) if column.validity.is_none() => Some(numbers),
            _ => None,
        };
        let (first, width) = (numbers(columns.first()?)?, columns.len());
        let is_in_place = |(j, column)| numbers(column).is_some_and(|n| n.is_beside(&first, j));
        let is_matrix = (TILE..=MOST_COLUMNS).contains(&width)
            && matches!(first.kind().width(), 4 | 8)
            && columns.iter().enumerate().all(is_in_place);
        is_matrix.then_some(Self { first, width })
    }

    /// The words that the columns of so many `rows` take.
    pub fn words(&self, rows: usize) -> usize {
        self.width * self.pitch(rows)
    }

    fn pitch(&self, rows: usize) -> usize {
        (rows * self.first.kind().width()).div_ceil(64) * 8 + GAP_WORDS
    }

    #[inline(always)]
    fn transpose<L: Lanes, T: Entry + Pod>(&self, rows: Range<usize>, words: &mut [u64]) {
        let (count, width) = (rows.len(), self.width);
        let pitch = self.pitch(count) * 8 / size_of::<T>();
        let out: &mut [T] = cast_slice_mut(&mut words[..self.words(count)]);
        assert!(rows.end <= self.first.len() && size_of::<T>() == self.first.kind().width());
        let (out, stride) = (out.as_mut_ptr(), self.first.stride());
        // SAFETY: the rows are in range, each has `width` numbers side by side, and `out` has
        // `pitch` places for each column, which is at least `count`.
        unsafe {
            for row in (0..count / TILE).map(|tile| tile * TILE) {
                let from = self.first.address(rows.start + row).cast::<T>();
                // The last tile overlaps the one before, where the width is no multiple of theirs.
                for j in (0..width.div_ceil(TILE)).map(|tile| (tile * TILE).min(width - TILE)) {
                    L::transpose(from.add(j), stride, out.add(j * pitch + row), pitch);
                }
            }
            for row in count / TILE * TILE..count {
                let from = self.first.address(rows.start + row).cast::<T>();
                for j in 0..width {
                    out.add(j * pitch + row).write(from.add(j).read_unaligned());
                }
            }
        }
    }
}

/// Copies some `rows` of a matrix into `words`, and gives their columns there.
pub struct Transposition<'a, 'w> {
    pub matrix: Matrix<'a>,
    pub rows: Range<usize>,
    pub words: &'w mut [u64],
}

impl<'w> Kernel for Transposition<'_, 'w> {
    type Output = Vec<Column<'w>>;

    #[inline(always)]
    fn run<L: Lanes>(self) -> Self::Output {
        let Self { matrix, rows, words } = self;
        let (count, kind) = (rows.len(), matrix.first.kind());
        if kind.width() == 8 {
            matrix.transpose::<L, u64>(rows, words);
        } else {
            matrix.transpose::<L, u32>(rows, words);
        }
        let column = |words| Numbers::from_bytes(&cast_slice(words)[..count * kind.width()], kind);
        let words: &'w [u64] = words;
        words.chunks(matrix.pitch(count)).take(matrix.width).map(|w| column(w).into()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::NumberType;
    use crate::simd::Backend;

    /// The first `width` columns of an unaligned matrix with `spare` more.
    fn columns(bytes: &[u8], kind: NumberType, width: usize, spare: usize) -> Vec<Column<'_>> {
        let (bytes, stride) = (&bytes[1..], (width + spare) * kind.width());
        let column = |j: usize| {
            let first = bytes[j * kind.width()..].as_ptr();
            // SAFETY: each of those whole rows has a number at this place.
            unsafe { Numbers::from_raw(first, stride as isize, bytes.len() / stride, kind) }.into()
        };
        (0..width).map(column).collect()
    }

    #[test]
    fn every_back_end_transposes_any_rows_of_any_width() {
        let mut rng = fastrand::Rng::with_seed(0);
        let bytes: Vec<_> = (0..8000).map(|_| rng.u8(..)).collect();
        for kind in [NumberType::I32, NumberType::I64] {
            for (width, spare) in (TILE..14).zip([0, 3].into_iter().cycle()) {
                let columns = columns(&bytes, kind, width, spare);
                let (matrix, end) = (Matrix::of(&columns).unwrap(), columns[0].rows());
                for rows in [0..end, 5..6, 7..23, end - 10..end] {
                    for backend in Backend::available() {
                        let words = &mut vec![0; matrix.words(rows.len())];
                        let found =
                            backend.run(Transposition { matrix, rows: rows.clone(), words });
                        assert_eq!(found.len(), width);
                        for (found, column) in found.iter().zip(&columns) {
                            let cells = (0..found.rows()).map(|row| found.cell(row));
                            assert!(cells.eq(rows.clone().map(|row| column.cell(row))));
                        }
                    }
                }
            }
        }
    }

    #[test]
    fn columns_out_of_order_or_of_another_type_are_no_matrix() {
        let bytes = [0; 999];
        let whole = columns(&bytes, NumberType::F64, 6, 0);
        let (mut swapped, mut mixed) = (whole.clone(), whole.clone());
        swapped.swap(2, 3);
        mixed[5] = columns(&bytes, NumberType::I64, 6, 0).remove(5);
        assert_eq!([whole, swapped, mixed].map(|c| Matrix::of(&c).is_some()), [true, false, false]);
    }
}
