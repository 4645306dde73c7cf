//! The AVX2 and AVX-512 back ends. Their types are private, so only the entry points reach them.

use super::{Entry, Kernel, Lanes, look_up_each};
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
pub fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx2>()
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512cd,avx512bw,avx512dq,avx512vl")]
pub fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<Avx512>()
}

struct Avx2;

impl Lanes for Avx2 {
    const WIDTH: usize = 4;

    #[inline(always)]
    fn prefetch(address: *const f64) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    unsafe fn count_at_most(cuts: *const f64, value: f64) -> usize {
        // SAFETY: the caller vouches for four values, and the entry points for AVX.
        unsafe {
            let at_most = _mm256_cmp_pd::<_CMP_LE_OQ>(_mm256_loadu_pd(cuts), _mm256_set1_pd(value));
            _mm256_movemask_pd(at_most).count_ones() as usize
        }
    }
}

struct Avx512;

/// The bytes that one permutation picks from: two registers.
const PAGE_BYTES: usize = 128;
const MOST_PAGES: usize = 4;

impl Lanes for Avx512 {
    const WIDTH: usize = Avx2::WIDTH;

    #[inline(always)]
    unsafe fn count_at_most(cuts: *const f64, value: f64) -> usize {
        // SAFETY: the caller vouches for as many values.
        unsafe { Avx2::count_at_most(cuts, value) }
    }

    #[inline(always)]
    fn prefetch(address: *const f64) {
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
            3..=MOST_PAGES => permute::<MOST_PAGES, T, U>(table, front, front_outs, &take),
            _ => 0,
        };
        look_up_each(table, &indices[done..], &mut outs[done..], take);
    }
}

/// Look up whole runs of 16 indices in a table of at most `PAGES`. Returns how many it did.
#[inline(always)]
fn permute<const PAGES: usize, T: Entry, U>(
    table: &[T],
    indices: &[u32],
    outs: &mut [U],
    take: &impl Fn(&mut U, T),
) -> usize {
    assert!(!table.is_empty() && size_of_val(table) <= PAGES * PAGE_BYTES);
    // SAFETY: only `Avx512` calls this, from its entry point. The table fits in `pages`, as just
    // checked; 16 entries are one register of four-byte ones, or two of eight-byte ones; and any
    // bits are an `Entry`.
    unsafe {
        let mut pages = [[_mm512_setzero_si512(); 2]; PAGES];
        std::ptr::copy_nonoverlapping(table.as_ptr(), pages.as_mut_ptr().cast(), table.len());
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
            for (out, entry) in outs.iter_mut().zip(entries) {
                take(out, entry);
            }
        }
    }
    indices.len()
}
