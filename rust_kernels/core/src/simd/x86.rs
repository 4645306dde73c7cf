//! The AVX2 and AVX-512 back ends. Their types are private, so only the entry points reach them.

use super::{Entry, Kernel, Lanes, Plain, RUN, look_up_each};
#[allow(clippy::wildcard_imports, reason = "intrinsics")]
use std::arch::x86_64::*;

pub fn has_avx2() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
}

pub fn has_avx512() -> bool {
    has_avx2()
        && is_x86_feature_detected!("avx512f")
        && is_x86_feature_detected!("avx512cd")
        && is_x86_feature_detected!("avx512bw")
        && is_x86_feature_detected!("avx512dq")
        && is_x86_feature_detected!("avx512vl")
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
#[inline(never)]
pub fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx2>()
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512cd,avx512bw,avx512dq,avx512vl")]
#[inline(never)]
pub fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx512>()
}

struct Avx2;

impl Lanes for Avx2 {
    #[inline(always)]
    fn apart<T>(stage: impl FnOnce() -> T) -> T {
        // SAFETY: this type is reached only from that entry point.
        unsafe { run_avx2(Plain(stage)) }
    }

    #[inline(always)]
    fn prefetch(address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn pass_two_cuts(cuts: &[f64], at: [usize; 4], values: &[f64; 4]) -> [usize; 4] {
        // SAFETY: the caller vouches for the cuts, and the entry points for AVX.
        let (even, odd) = unsafe {
            let (cuts, values) = (cuts.as_ptr(), _mm256_loadu_pd(values.as_ptr()));
            let even = _mm256_loadu2_m128d(cuts.add(at[2]), cuts.add(at[0]));
            let odd = _mm256_loadu2_m128d(cuts.add(at[3]), cuts.add(at[1]));
            let even = _mm256_cmp_pd::<_CMP_LE_OQ>(even, _mm256_permute_pd::<0b0000>(values));
            let odd = _mm256_cmp_pd::<_CMP_LE_OQ>(odd, _mm256_permute_pd::<0b1111>(values));
            (_mm256_movemask_pd(even), _mm256_movemask_pd(odd))
        };
        let past = |i: usize, bits: i32| at[i] + bits.count_ones() as usize;
        [past(0, even & 0b11), past(1, odd & 0b11), past(2, even & 0b1100), past(3, odd & 0b1100)]
    }

    #[inline(always)]
    #[allow(clippy::cast_ptr_alignment, reason = "the loads and stores are unaligned ones")]
    unsafe fn transpose<T: Entry>(from: *const T, stride: isize, to: *mut T, pitch: usize) {
        // SAFETY: the caller vouches for the tile, and the entry points for AVX.
        unsafe {
            let row = |i: isize| from.byte_offset(i * stride);
            if size_of::<T>() == 8 {
                for j in [0, 2] {
                    let even = _mm256_loadu2_m128d(row(2).add(j).cast(), row(0).add(j).cast());
                    let odd = _mm256_loadu2_m128d(row(3).add(j).cast(), row(1).add(j).cast());
                    _mm256_storeu_pd(to.add(j * pitch).cast(), _mm256_unpacklo_pd(even, odd));
                    _mm256_storeu_pd(to.add((j + 1) * pitch).cast(), _mm256_unpackhi_pd(even, odd));
                }
            } else {
                let (mut a, mut b) = (_mm_loadu_ps(row(0).cast()), _mm_loadu_ps(row(1).cast()));
                let (mut c, mut d) = (_mm_loadu_ps(row(2).cast()), _mm_loadu_ps(row(3).cast()));
                _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
                for (j, column) in [a, b, c, d].into_iter().enumerate() {
                    _mm_storeu_ps(to.add(j * pitch).cast(), column);
                }
            }
        }
    }
}

struct Avx512;

/// The bytes that one permutation picks from: two registers.
const PAGE_BYTES: usize = 128;
const MOST_PAGES: usize = 4;

impl Lanes for Avx512 {
    #[inline(always)]
    fn apart<T>(stage: impl FnOnce() -> T) -> T {
        // SAFETY: this type is reached only from that entry point.
        unsafe { run_avx512(Plain(stage)) }
    }

    #[inline(always)]
    unsafe fn pass_two_cuts(cuts: &[f64], at: [usize; 4], values: &[f64; 4]) -> [usize; 4] {
        // SAFETY: the caller vouches for the cuts.
        unsafe { Avx2::pass_two_cuts(cuts, at, values) }
    }

    /// Each level's nodes are picked by permutation, from a page at a time. The searches advance
    /// together, since each step of one waits for its last.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "adapters and closures may not be inlined")]
    fn descend(tree: &[f64], values: &[f64; RUN]) -> Option<[u32; RUN]> {
        let pages = tree.as_chunks::<{ PAGE_BYTES / 8 }>().0;
        // SAFETY: only the entry point reaches this type. A page is two registers of nodes, and a
        // run is `RUN / 8` of values.
        unsafe {
            let values = values.as_ptr().cast::<[__m512d; RUN / 8]>().read_unaligned();
            let mut nodes = [_mm512_set1_epi64(1); RUN / 8];
            // The first four levels share a page, and then each has twice the pages of the last.
            for level in 0..tree.len().ilog2() {
                let (first, last) = ((1 << level) / 16, ((2 << level) - 1) / 16);
                let mut found = [_mm512_setzero_pd(); RUN / 8];
                let [low, high] = pages[first].as_ptr().cast::<[__m512d; 2]>().read_unaligned();
                for i in 0..RUN / 8 {
                    found[i] = _mm512_permutex2var_pd(low, nodes[i], high);
                }
                for (index, page) in (first + 1..).zip(&pages[first + 1..=last]) {
                    let [low, high] = page.as_ptr().cast::<[__m512d; 2]>().read_unaligned();
                    let start = _mm512_set1_epi64(16 * index as i64);
                    for i in 0..RUN / 8 {
                        let reached = _mm512_cmpge_epu64_mask(nodes[i], start);
                        let entries = _mm512_permutex2var_pd(low, nodes[i], high);
                        found[i] = _mm512_mask_mov_pd(found[i], reached, entries);
                    }
                }
                for i in 0..RUN / 8 {
                    let passed = _mm512_cmp_pd_mask::<_CMP_LE_OQ>(found[i], values[i]);
                    let left = _mm512_add_epi64(nodes[i], nodes[i]);
                    nodes[i] = _mm512_mask_add_epi64(left, passed, left, _mm512_set1_epi64(1));
                }
            }
            let mut reached = [_mm256_setzero_si256(); RUN / 8];
            for i in 0..RUN / 8 {
                reached[i] = _mm512_cvtepi64_epi32(nodes[i]);
            }
            Some(std::mem::transmute::<[__m256i; RUN / 8], [u32; RUN]>(reached))
        }
    }

    #[inline(always)]
    unsafe fn transpose<T: Entry>(from: *const T, stride: isize, to: *mut T, pitch: usize) {
        // SAFETY: the caller vouches for the tile.
        unsafe { Avx2::transpose(from, stride, to, pitch) }
    }

    #[inline(always)]
    fn prefetch(address: *const u8) {
        Avx2::prefetch(address);
    }

    /// A small table is held in registers, and permuted by the indices.
    #[inline(always)]
    fn look_up<T: Entry, U>(
        table: &[T],
        indices: &[u32],
        outs: &mut [U],
        take: impl Fn(&mut U, T),
    ) {
        let pages = size_of_val(table).div_ceil(PAGE_BYTES);
        let permuted = if indices.len() < 64 { 0 } else { indices.len().min(outs.len()) / 16 * 16 };
        let (front, front_outs) = (&indices[..permuted], &mut outs[..permuted]);
        let done = match pages {
            _ if permuted == 0 => 0,
            1 => permute::<1, T, U>(table, front, front_outs, &take),
            2 => permute::<2, T, U>(table, front, front_outs, &take),
            3 => permute::<3, T, U>(table, front, front_outs, &take),
            MOST_PAGES => permute::<MOST_PAGES, T, U>(table, front, front_outs, &take),
            _ => 0,
        };
        look_up_each(table, &indices[done..], &mut outs[done..], take);
    }
}

/// Look up whole runs of 16 indices in a table of at most `PAGES`. Returns how many it did.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "adapters and closures may not be inlined")]
fn permute<const PAGES: usize, T: Entry, U>(
    table: &[T],
    indices: &[u32],
    outs: &mut [U],
    take: &impl Fn(&mut U, T),
) -> usize {
    assert!(!table.is_empty() && size_of_val(table) <= PAGES * PAGE_BYTES);
    // SAFETY: only `Avx512` calls this, from its entry point. The masks keep the loads within the
    // table; 16 entries are one register of four-byte ones, or two of eight-byte ones; and any bits
    // are an `Entry`.
    unsafe {
        let mut pages = [[_mm512_setzero_si512(); 2]; PAGES];
        for (index, register) in pages.as_flattened_mut().iter_mut().enumerate() {
            let held = (size_of_val(table) / 4).saturating_sub(16 * index).min(16);
            let first = table.as_ptr().cast::<i32>().wrapping_add(16 * index);
            *register = _mm512_maskz_loadu_epi32(((1_u32 << held) - 1) as u16, first);
        }
        let last = _mm512_set1_epi32(table.len() as i32 - 1);
        for (indices, outs) in indices.as_chunks::<16>().0.iter().zip(outs.as_chunks_mut::<16>().0)
        {
            let at = _mm512_min_epu32(_mm512_loadu_si512(indices.as_ptr().cast()), last);
            let mut found = [_mm512_setzero_si512(); 2];
            for (page, &[low, high]) in (0..).zip(&pages) {
                let first = page * (PAGE_BYTES / size_of::<T>()) as i32;
                let reached = _mm512_cmpge_epu32_mask(at, _mm512_set1_epi32(first));
                if size_of::<T>() == 4 {
                    let entries = _mm512_permutex2var_epi32(low, at, high);
                    found[0] = _mm512_mask_mov_epi32(found[0], reached, entries);
                } else {
                    let halves = [_mm512_castsi512_si256(at), _mm512_extracti64x4_epi64::<1>(at)];
                    for half in 0..2 {
                        let entries = _mm512_permutex2var_epi64(
                            low,
                            _mm512_cvtepu32_epi64(halves[half]),
                            high,
                        );
                        found[half] = _mm512_mask_mov_epi64(
                            found[half],
                            (reached >> (8 * half)) as u8,
                            entries,
                        );
                    }
                }
            }
            let entries = found.as_ptr().cast::<[T; 16]>().read();
            for i in 0..16 {
                take(&mut outs[i], entries[i]);
            }
        }
    }
    indices.len()
}
