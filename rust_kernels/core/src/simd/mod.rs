//! Back ends: one generic algorithm, compiled for each instruction set and chosen at run time.
//!
//! No back end fuses or reorders floating-point operations, so all give the same bits.

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::OnceLock;

/// The side of the square that is transposed at once.
pub const TILE: usize = 4;
/// How many values are binned together, so that their searches overlap.
pub const RUN: usize = 64;

/// What a kernel needs from an instruction set, beyond what the compiler vectorises itself.
pub trait Lanes {
    /// Compile a stage of a kernel as a function of its own, which has the registers to itself
    /// and is not copied to each caller. Call it through `apart!`.
    #[inline(never)]
    fn apart<T>(stage: impl FnOnce() -> T) -> T {
        stage()
    }

    /// Move each position in `cuts` past those of its next two that are at most its value.
    ///
    /// # Safety
    /// There must be two cuts from each position on.
    #[inline(always)]
    unsafe fn pass_two_cuts(cuts: &[f64], mut at: [usize; 4], values: &[f64; 4]) -> [usize; 4] {
        for i in 0..4 {
            // SAFETY: the caller vouches for two cuts.
            let (first, second) = unsafe { (load(cuts, at[i]), load(cuts, at[i] + 1)) };
            at[i] += usize::from(first <= values[i]) + usize::from(second <= values[i]);
        }
        at
    }

    /// The node that each value reaches below a search `tree`, if this back end can hold one in
    /// registers. Node `n` leads to `2n`, or to `2n + 1` if it is at most the value, and the root is
    /// node 1. The tree's length is a power of two, from 16 up.
    #[inline(always)]
    fn descend(_tree: &[f64], _values: &[f64; RUN]) -> Option<[u32; RUN]> {
        None
    }

    /// Copy a tile whose rows are `stride` bytes apart to columns that are `pitch` entries apart.
    ///
    /// # Safety
    /// The rows must be readable, though they may be unaligned, and the columns writable.
    #[inline(always)]
    unsafe fn transpose<T: Entry>(from: *const T, stride: isize, to: *mut T, pitch: usize) {
        // SAFETY: the caller vouches for both.
        unsafe {
            let row = |i: usize| from.byte_offset(i as isize * stride).cast::<[T; TILE]>();
            let rows: [_; TILE] = std::array::from_fn(|i| row(i).read_unaligned());
            for j in 0..TILE {
                to.add(j * pitch).cast::<[T; TILE]>().write(rows.map(|row| row[j]));
            }
        }
    }

    /// A hint that the memory will be read soon. Any address will do.
    #[inline(always)]
    fn prefetch(_address: *const u8) {}

    /// Hand each of `outs` the `table`'s entry at its index, or the last entry past the end.
    #[inline(always)]
    fn look_up<T: Entry, U>(
        table: &[T],
        indices: &[u32],
        outs: &mut [U],
        take: impl Fn(&mut U, T),
    ) {
        look_up_each(table, indices, outs, take);
    }
}

/// Evaluate an expression in `Lanes::apart`.
macro_rules! apart {
    ($L:ty, $stage:expr) => {
        <$L>::apart(
            #[inline(always)]
            || $stage,
        )
    };
}
pub(crate) use apart;

/// Four or eight bytes, of which every pattern is a value.
///
/// # Safety
/// That must be so.
pub unsafe trait Entry: Copy + Default {}
// SAFETY: plain numbers.
unsafe impl Entry for u32 {}
// SAFETY: as above.
unsafe impl Entry for u64 {}
// SAFETY: as above.
unsafe impl Entry for f64 {}

/// `table[index]`, by a load that the compiler may not merge with others into a gather, which
/// takes twice as long on AMD.
///
/// # Safety
/// `index` must be in range.
#[inline(always)]
pub unsafe fn load<T: Copy>(table: &[T], index: usize) -> T {
    debug_assert!(index < table.len());
    // SAFETY: the caller vouches for the index.
    unsafe { table.as_ptr().add(index).read_volatile() }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "adapters and closures may not be inlined")]
fn look_up_each<T: Entry, U>(
    table: &[T],
    indices: &[u32],
    outs: &mut [U],
    take: impl Fn(&mut U, T),
) {
    let last = table.len().checked_sub(1).expect("a table has an entry");
    // One vectorised pass over the indices costs less than clamping each of them.
    let is_inside = indices.len() >= 8
        && indices.iter().fold(0, |highest, &index| highest.max(index)) as usize <= last;
    let quick = if is_inside { indices.len() / 8 * 8 } else { 0 };
    let (index_eights, out_eights) =
        (indices[..quick].as_chunks::<8>().0, outs.as_chunks_mut::<8>().0);
    for (outs, indices) in out_eights.iter_mut().zip(index_eights) {
        let mut entries = [T::default(); 8];
        for i in 0..8 {
            // SAFETY: no index is above the last, as just checked.
            entries[i] = unsafe { load(table, load(indices, i) as usize) };
        }
        for i in 0..8 {
            take(&mut outs[i], entries[i]);
        }
    }
    for (out, &index) in outs[quick..].iter_mut().zip(&indices[quick..]) {
        // SAFETY: the index is at most the last.
        take(out, unsafe { load(table, (index as usize).min(last)) });
    }
}

#[inline(always)]
pub fn prefetch<L: Lanes, T>(items: &[T]) {
    for line in 0..size_of_val(items).div_ceil(64) {
        L::prefetch(items.as_ptr().cast::<u8>().wrapping_add(64 * line));
    }
}

/// Words that start on a cache line, so that no vector of them straddles two.
pub struct Lines(Vec<u64>);

impl Lines {
    pub fn new(words: usize) -> Self {
        Self(vec![0; words + 7])
    }

    #[inline(always)]
    pub fn words(&mut self) -> &mut [u64] {
        let (skipped, length) = (self.0.as_ptr().addr().wrapping_neg() % 64 / 8, self.0.len() - 7);
        &mut self.0[skipped..][..length]
    }
}

/// An algorithm that is generic over the back end. `run` and all that it calls in its loops
/// must be `#[inline(always)]`, or they are compiled for the baseline CPU.
pub trait Kernel {
    type Output;
    fn run<L: Lanes>(self) -> Self::Output;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum InstructionSet {
    Portable,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend(InstructionSet);

impl Backend {
    /// Every back end that this CPU can run, the preferred one last.
    pub fn available() -> Vec<Self> {
        let sets = [
            Some(InstructionSet::Portable),
            #[cfg(target_arch = "aarch64")]
            Some(InstructionSet::Neon),
            #[cfg(target_arch = "x86_64")]
            x86::has_avx2().then_some(InstructionSet::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::has_avx512().then_some(InstructionSet::Avx512),
        ];
        sets.into_iter().flatten().map(Self).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            InstructionSet::Portable => "scalar",
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => "neon",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => "avx512",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let available = Self::available();
        let found = available.iter().find(|b| name.eq_ignore_ascii_case(b.name()));
        found.copied().ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|b| b.name()).collect();
            format!("CALM_SIMD is {name:?}, but this CPU has only {}", names.join(", "))
        })
    }

    /// The back end that `CALM_SIMD` names, else the preferred one. Decided once.
    pub fn chosen() -> Result<Self, String> {
        static CHOSEN: OnceLock<Result<Backend, String>> = OnceLock::new();
        let choose = || match std::env::var("CALM_SIMD") {
            Ok(name) if !name.is_empty() => Self::named(name.trim()),
            _ => Ok(*Self::available().last().expect("the portable back end")),
        };
        CHOSEN.get_or_init(choose).clone()
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.0 {
            InstructionSet::Portable => kernel.run::<Portable>(),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::Neon => kernel.run::<arm::Neon>(),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a `Backend` is made only by `available`, which detected the features.
            InstructionSet::Avx2 => unsafe { x86::run_avx2(kernel) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: as above.
            InstructionSet::Avx512 => unsafe { x86::run_avx512(kernel) },
        }
    }

    /// Compile plain loops for this back end. Mark the closure `#[inline(always)]`.
    pub fn vectorised<T>(self, work: impl FnOnce() -> T) -> T {
        self.run(Plain(work))
    }
}

struct Plain<F>(F);

impl<T, F: FnOnce() -> T> Kernel for Plain<F> {
    type Output = T;

    #[inline(always)]
    fn run<L: Lanes>(self) -> T {
        (self.0)()
    }
}

struct Portable;

impl Lanes for Portable {}

#[cfg(test)]
mod tests {
    use super::*;

    struct LookUp<'a, T>(&'a [T], &'a [u32]);

    impl<T: Entry> Kernel for LookUp<'_, T> {
        type Output = Vec<T>;
        #[inline(always)]
        fn run<L: Lanes>(self) -> Vec<T> {
            let mut outs = vec![T::default(); self.1.len()];
            L::look_up(self.0, self.1, &mut outs, |out, entry| *out = entry);
            outs
        }
    }

    #[test]
    fn every_back_end_looks_up_tables_of_every_size() {
        let mut rng = fastrand::Rng::with_seed(0);
        for size in 1..140 {
            let wide: Vec<_> = (0..size).map(|_| rng.u64(..)).collect();
            let narrow: Vec<_> = wide.iter().map(|&entry| entry as u32).collect();
            let indices: Vec<_> = (0..150).rev().chain([u32::MAX; 21]).collect();
            let expected: Vec<_> =
                indices.iter().map(|&i| wide[i.min(size - 1) as usize]).collect();
            let inside: Vec<_> = indices.iter().map(|&i| i.min(size - 1)).collect();
            for backend in Backend::available() {
                assert_eq!(backend.run(LookUp(&wide, &inside)), expected);
                assert_eq!(backend.run(LookUp(&wide, &indices)), expected);
                let found = backend.run(LookUp(&narrow, &indices));
                assert!(found.iter().zip(&expected).all(|(&a, &b)| a == b as u32));
            }
        }
    }
}
