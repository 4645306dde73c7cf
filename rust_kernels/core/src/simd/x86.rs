//! The AVX2 and AVX-512 back ends. Their types are private, so only the entry points reach them.

use super::{Entry, Kernel, Lanes, Plain, look_up_each};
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
