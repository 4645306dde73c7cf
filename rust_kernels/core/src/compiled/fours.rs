//! Many classes, four at a time. Their values for one cell lie together, so a row takes one vector
//! load and one vector addition for four classes.

/// The alignment keeps a load within one cache line.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Four([f64; 4]);

/// A term's tables, interleaved: one for each four outputs, the last padded with zeros.
pub struct Fours(Vec<Vec<Four>>);

impl Fours {
    /// `tables` has each output's, all of one length.
    pub fn new(tables: &[&[f64]]) -> Self {
        let interleave = |four: &[&[f64]]| {
            let entry = |cell: usize| std::array::from_fn(|i| four.get(i).map_or(0.0, |t| t[cell]));
            (0..four[0].len()).map(|cell| Four(entry(cell))).collect()
        };
        Self(tables.chunks(4).map(interleave).collect())
    }
}

/// A block's sums: for each four outputs, an entry for each row.
pub struct SumsInFours<'a> {
    sums: &'a mut [[f64; 4]],
    rows: usize,
}

impl<'a> SumsInFours<'a> {
    /// The blocks of scratch that `new` needs. Three of them let it align a block of one row.
    pub fn blocks(outputs: usize) -> usize {
        outputs.next_multiple_of(4) + 3
    }

    #[inline(always)]
    pub fn new(scratch: &'a mut [f64], rows: usize, intercepts: &[f64]) -> Self {
        let skipped = scratch.as_ptr().align_offset(align_of::<Four>()).min(3);
        let sums =
            &mut scratch[skipped..].as_chunks_mut::<4>().0[..rows * intercepts.len().div_ceil(4)];
        for (sums, four) in sums.chunks_exact_mut(rows).zip(intercepts.chunks(4)) {
            let start = std::array::from_fn(|i| four.get(i).copied().unwrap_or(0.0));
            for sum in sums {
                *sum = start;
            }
        }
        Self { sums, rows }
    }

    /// Add each row's cell of a term, or its last cell for one past the end.
    #[inline(always)]
    pub fn add(&mut self, term: &Fours, cells: &[u32]) {
        for (sums, table) in self.sums.chunks_exact_mut(self.rows).zip(&term.0) {
            let last = table.len().checked_sub(1).expect("a table has an entry");
            for (sum, &cell) in sums.iter_mut().zip(cells) {
                // SAFETY: the index is at most the last.
                let Four(amounts) = *unsafe { table.get_unchecked((cell as usize).min(last)) };
                let [a, b, c, d] = *sum;
                *sum = [a + amounts[0], b + amounts[1], c + amounts[2], d + amounts[3]];
                // This keeps the compiler from vectorising across rows, with slow gathers.
                std::hint::black_box(());
            }
        }
    }

    /// Write each output's column.
    #[inline(always)]
    pub fn write(&self, columns: &mut [&mut [f64]]) {
        for (sums, columns) in self.sums.chunks_exact(self.rows).zip(columns.chunks_mut(4)) {
            for (i, column) in columns.iter_mut().enumerate() {
                match i {
                    0 => write_lane::<0>(sums, column),
                    1 => write_lane::<1>(sums, column),
                    2 => write_lane::<2>(sums, column),
                    _ => write_lane::<3>(sums, column),
                }
            }
        }
    }
}

/// With a constant lane, the loop is compiled to shuffles.
#[inline(always)]
fn write_lane<const LANE: usize>(sums: &[[f64; 4]], column: &mut [f64]) {
    for (out, sum) in column.iter_mut().zip(sums) {
        *out = sum[LANE];
    }
}
