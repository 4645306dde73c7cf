//! The NEON back end. Every aarch64 CPU has NEON, so nothing is detected.

use super::{Entry, Lanes};
#[allow(clippy::wildcard_imports, reason = "intrinsics")]
use std::arch::aarch64::*;

pub struct Neon;

impl Lanes for Neon {
    #[inline(always)]
    fn prefetch(address: *const u8) {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            std::arch::asm!(
                "prfm pldl1keep, [{}]",
                in(reg) address,
                options(readonly, nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn transpose<T: Entry>(from: *const T, stride: isize, to: *mut T, pitch: usize) {
        // SAFETY: the caller vouches for the tile. Loads and stores of bytes need no alignment.
        unsafe {
            let row = |i: isize, j: usize| vld1q_u8(from.byte_offset(i * stride).add(j).cast());
            // Each row has two halves of eight bytes, which go to columns `first` and `second`.
            let store = |[a, b]: [uint8x16_t; 2], first: *mut T, second: *mut T| {
                let (a, b) = (vreinterpretq_u64_u8(a), vreinterpretq_u64_u8(b));
                vst1q_u8(first.cast(), vreinterpretq_u8_u64(vzip1q_u64(a, b)));
                vst1q_u8(second.cast(), vreinterpretq_u8_u64(vzip2q_u64(a, b)));
            };
            let column = |j: usize| to.add(j * pitch);
            if size_of::<T>() == 8 {
                for (i, j) in [(0, 0), (2, 0), (0, 2), (2, 2)] {
                    let rows = [row(i as isize, j), row(i as isize + 1, j)];
                    store(rows, column(j).add(i), column(j + 1).add(i));
                }
            } else {
                let [a, b, c, d] = [0, 1, 2, 3].map(|i| vreinterpretq_u32_u8(row(i, 0)));
                let bytes = |words| vreinterpretq_u8_u32(words);
                store([vtrn1q_u32(a, b), vtrn1q_u32(c, d)].map(bytes), column(0), column(2));
                store([vtrn2q_u32(a, b), vtrn2q_u32(c, d)].map(bytes), column(1), column(3));
            }
        }
    }
}
