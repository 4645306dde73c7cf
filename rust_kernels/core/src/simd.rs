//! Back ends: one generic algorithm, compiled for each instruction set and chosen at run time.
//!
//! No back end fuses or reorders floating-point operations, so all give the same bits.

use std::sync::OnceLock;

/// What a kernel needs from an instruction set, beyond what the compiler vectorises itself.
pub trait Lanes {
    /// How many cuts one comparison covers.
    const WIDTH: usize;

    /// How many of the `WIDTH` values at `cuts` are at most `value`. NaN is never.
    ///
    /// # Safety
    /// `WIDTH` values must be readable at `cuts`.
    unsafe fn count_at_most(cuts: *const f64, value: f64) -> usize;

    /// A hint that the memory will be read soon. Any address will do.
    #[inline(always)]
    fn prefetch(_address: *const f64) {}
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
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512 => "avx512",
        }
    }

    pub fn named(name: &str) -> Result<Self, String> {
        // NEON is part of aarch64, so the portable code is compiled to it there.
        let is_neon = cfg!(target_arch = "aarch64") && name.eq_ignore_ascii_case("neon");
        let available = Self::available();
        let found = available.iter().find(|b| is_neon || name.eq_ignore_ascii_case(b.name()));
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
        struct Plain<F>(F);
        impl<T, F: FnOnce() -> T> Kernel for Plain<F> {
            type Output = T;
            #[inline(always)]
            fn run<L: Lanes>(self) -> T {
                (self.0)()
            }
        }
        self.run(Plain(work))
    }
}

struct Portable;

impl Lanes for Portable {
    const WIDTH: usize = 2;

    #[inline(always)]
    unsafe fn count_at_most(cuts: *const f64, value: f64) -> usize {
        // SAFETY: the caller vouches for two values.
        let [first, second] = unsafe { *cuts.cast::<[f64; 2]>() };
        usize::from(first <= value) + usize::from(second <= value)
    }
}

// The `Lanes` types are private here, so that only the entry points below can reach them.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::{Kernel, Lanes};
    use std::arch::x86_64::{
        _CMP_LE_OQ, _MM_HINT_T0, _mm_prefetch, _mm256_cmp_pd, _mm256_loadu_pd, _mm256_movemask_pd,
        _mm256_set1_pd,
    };

    pub fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
    }

    pub fn has_avx512() -> bool {
        has_avx2()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
    }

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    pub fn run_avx2<K: Kernel>(kernel: K) -> K::Output {
        kernel.run::<Avx>()
    }

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
    pub fn run_avx512<K: Kernel>(kernel: K) -> K::Output {
        kernel.run::<Avx>()
    }

    struct Avx;

    impl Lanes for Avx {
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
                let at_most =
                    _mm256_cmp_pd::<_CMP_LE_OQ>(_mm256_loadu_pd(cuts), _mm256_set1_pd(value));
                _mm256_movemask_pd(at_most).count_ones() as usize
            }
        }
    }
}
