//! Rows gathered by category, in one pass.

use std::ops::Range;

pub struct Groups<'a> {
    codes: &'a [u32],
    /// Where each group starts, and then where the last one ends.
    starts: Vec<usize>,
}

impl<'a> Groups<'a> {
    /// Every code must be below `count`.
    pub fn new(codes: &'a [u32], count: usize) -> Self {
        let mut starts = vec![0; count + 1];
        for &code in codes {
            starts[code as usize + 1] += 1;
        }
        for group in 0..count {
            starts[group + 1] += starts[group];
        }
        Self { codes, starts }
    }

    /// A value for each row, sorted by group; rows of one group keep their order.
    pub fn gather<T: Copy + Default>(&self, values: impl Iterator<Item = T>) -> Vec<T> {
        let mut next = self.starts.clone();
        let mut sorted = vec![T::default(); self.codes.len()];
        for (&code, value) in self.codes.iter().zip(values) {
            sorted[next[code as usize]] = value;
            next[code as usize] += 1;
        }
        sorted
    }

    /// Each group's place in what `gather` gives.
    pub fn ranges(&self) -> Vec<Range<usize>> {
        self.starts.windows(2).map(|ends| ends[0]..ends[1]).collect()
    }
}

/// `work` of every item, in order. A thread takes several at a time, since most are small.
pub(super) fn map_in_chunks<J: Sync, T: Send>(
    threads: usize,
    items: &[J],
    work: impl Fn(&J) -> T + Sync,
) -> Vec<T> {
    let chunks = items.chunks(items.len() / (32 * threads) + 1);
    let done = calm_core::threads::map(threads, chunks, |chunk| {
        chunk.iter().map(&work).collect::<Vec<_>>()
    });
    done.into_iter().flatten().collect()
}
