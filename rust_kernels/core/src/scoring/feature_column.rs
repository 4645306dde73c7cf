//! Reading one feature's column over a block of rows, and noting its odd values.

use super::Tally;
use crate::binner::Binner;
use crate::compiled::{Binning, CompiledFeature, Table};
use crate::input::{Column, LevelReader, Values};
use crate::simd::{Lanes, RUN, apart, prefetch};

const MISSING_FLAG: u8 = 1;
const UNSEEN_FLAG: u8 = 2;
const PREFETCH_ROWS: usize = 256;

pub(super) struct FeatureColumn<'a> {
    pub column: &'a Column<'a>,
    pub start: usize,
    /// One for each of the block's rows.
    pub flags: &'a mut [u8],
    pub tally: &'a mut Tally,
}

impl FeatureColumn<'_> {
    /// Write each row's bin. `reader` is a category's, and `buffer` is scratch.
    #[inline(always)]
    pub fn bin<L: Lanes>(
        mut self,
        binning: &Binning,
        reader: Option<&LevelReader>,
        buffer: &mut [f64],
        bins: &mut [u32],
    ) {
        if let Some(reader) = reader {
            apart!(L, reader.read::<L>(self.start, buffer, bins));
        } else if let Binning::Number(binner) = binning {
            apart!(
                L,
                for (run, bins) in bins.chunks_mut(RUN).enumerate() {
                    binner.bin::<L>(self.run::<L>(run, &mut buffer[..bins.len()]), bins);
                }
            );
        }
        count_odd(bins, binning.missing_bin(), self.flags, self.tally);
    }

    /// `Binner::look_up` of the whole block.
    #[inline(always)]
    pub fn look_up<L: Lanes>(
        mut self,
        binner: &Binner,
        table: &[f64],
        buffer: &mut [f64],
        outs: &mut [f64],
        combine: impl Fn(f64, f64) -> f64 + Copy,
    ) {
        apart!(
            L,
            for (run, outs) in outs.chunks_mut(RUN).enumerate() {
                let values = self.run::<L>(run, &mut buffer[..outs.len()]);
                if binner.look_up::<L>(values, table, outs, combine) {
                    let flags = &mut self.flags[run * RUN..];
                    self.tally.missing += raise(flags, MISSING_FLAG, values, f64::is_nan);
                }
            }
        );
    }

    /// Flag and count the rows that hold one of a number's `unseen` special values.
    #[inline(always)]
    pub fn count_unseen<L: Lanes>(self, unseen: &[f64], buffer: &mut [f64]) {
        let values = floats::<L>(self.column, self.start, buffer).0;
        for &code in unseen {
            #[allow(clippy::float_cmp, reason = "a code is one exact number")]
            let is_code = |value: f64| value == code;
            self.tally.unseen += raise(self.flags, UNSEEN_FLAG, values, is_code);
        }
    }

    /// Numbers are read in short runs, so that fetching later ones overlaps the search for these,
    /// and a copy that widens or aligns them stays in the first-level cache.
    #[inline(always)]
    fn run<'b, L: Lanes>(&mut self, run: usize, buffer: &'b mut [f64]) -> &'b [f64]
    where
        Self: 'b,
    {
        let start = self.start + run * RUN;
        if let Values::Numbers(numbers) = &self.column.values {
            numbers.prefetch::<L>(start + PREFETCH_ROWS, RUN * size_of::<f64>());
            if let (Some(floats), None) = (numbers.as_floats(), self.column.validity) {
                return &floats[start..][..buffer.len()];
            }
        }
        let (values, readable) = floats::<L>(self.column, start, buffer);
        self.tally.unreadable |= !readable;
        values
    }
}

/// Start fetching the head of a column, and tables that so many rows will read all over.
/// Left to the search, each of their lines would be a miss that the next load waits for.
#[inline(always)]
pub(super) fn prefetch_feature<L: Lanes>(
    feature: &CompiledFeature,
    column: &Column,
    start: usize,
    rows: usize,
) {
    if let Values::Numbers(numbers) | Values::Coded { codes: numbers, .. } = &column.values {
        numbers.prefetch::<L>(start, rows.min(PREFETCH_ROWS * size_of::<f64>()));
    }
    if let (Binning::Number(binner), [Table::Flat(table)]) = (&feature.binning, &feature.tables[..])
        && 2 * table.len() <= rows
    {
        binner.prefetch::<L>();
        prefetch::<L, _>(table);
    }
}

#[inline(always)]
pub(super) fn floats<'a, L: Lanes>(
    column: &'a Column,
    start: usize,
    buffer: &'a mut [f64],
) -> (&'a [f64], bool) {
    apart!(L, column.floats(start, buffer))
}

/// Flag and count the `bins` from `missing` on: missing, unseen, and unreadable.
#[inline(always)]
pub(super) fn count_odd(bins: &[u32], missing: u32, flags: &mut [u8], tally: &mut Tally) {
    let highest = bins.iter().fold(0, |highest, &bin| highest.max(bin));
    if highest >= missing {
        tally.unreadable |= highest > missing + 1;
        tally.missing += raise(flags, MISSING_FLAG, bins, |bin| bin == missing);
        tally.unseen += raise(flags, UNSEEN_FLAG, bins, |bin| bin == missing + 1);
    }
}

/// Raise `flag` on the rows whose item is odd, and count them.
#[inline(always)]
fn raise<T: Copy>(flags: &mut [u8], flag: u8, items: &[T], is_odd: impl Fn(T) -> bool) -> usize {
    let mut count = 0_u32;
    for (flags, &item) in flags.iter_mut().zip(items) {
        *flags |= u8::from(is_odd(item)) * flag;
        count += u32::from(is_odd(item));
    }
    count as usize
}
