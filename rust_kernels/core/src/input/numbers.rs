//! A borrowed run of numbers of any width, stride and alignment.

use super::Cell;
use crate::simd::Lanes;
use std::marker::PhantomData;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberType {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

impl NumberType {
    pub fn width(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Numbers<'a> {
    first: *const u8,
    stride: isize,
    len: usize,
    kind: NumberType,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it is a shared borrow of plain numbers, and only reads them.
unsafe impl Send for Numbers<'_> {}
// SAFETY: as above.
unsafe impl Sync for Numbers<'_> {}

/// Evaluate `$body` with `$T` as the Rust type of an integer `$kind`, else the `$rest` arms.
macro_rules! by_integer_type {
    ($kind:expr, $T:ident => $body:expr, $($rest:tt)*) => {
        match $kind {
            NumberType::I8 => { type $T = i8; $body }
            NumberType::I16 => { type $T = i16; $body }
            NumberType::I32 => { type $T = i32; $body }
            NumberType::I64 => { type $T = i64; $body }
            NumberType::U8 => { type $T = u8; $body }
            NumberType::U16 => { type $T = u16; $body }
            NumberType::U32 => { type $T = u32; $body }
            NumberType::U64 => { type $T = u64; $body }
            $($rest)*
        }
    };
}

impl<'a> From<&'a [f64]> for Numbers<'a> {
    fn from(values: &'a [f64]) -> Self {
        // SAFETY: the slice is borrowed for `'a`.
        unsafe { Self::from_raw(values.as_ptr().cast(), 8, values.len(), NumberType::F64) }
    }
}

#[allow(clippy::cast_lossless, clippy::unnecessary_cast, reason = "one cast serves every type")]
impl<'a> Numbers<'a> {
    /// # Safety
    /// For `'a`, a number of `kind` must be readable at `first + i * stride` for each `i < len`.
    pub unsafe fn from_raw(first: *const u8, stride: isize, len: usize, kind: NumberType) -> Self {
        Self { first, stride, len, kind, borrow: PhantomData }
    }

    pub fn from_bytes(bytes: &'a [u8], kind: NumberType) -> Self {
        let width = kind.width();
        // SAFETY: the slice holds that many numbers, and is borrowed for `'a`.
        unsafe { Self::from_raw(bytes.as_ptr(), width as isize, bytes.len() / width, kind) }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes from one number to the next.
    pub fn step(&self) -> usize {
        self.stride.unsigned_abs()
    }

    pub(super) fn stride(&self) -> isize {
        self.stride
    }

    pub(super) fn kind(&self) -> NumberType {
        self.kind
    }

    #[inline(always)]
    pub(super) fn address(&self, row: usize) -> *const u8 {
        self.first.wrapping_offset(row as isize * self.stride)
    }

    /// Whether each is of the same type as its row's in `other`, and so many `places` after it.
    pub(super) fn is_beside(&self, other: &Self, places: usize) -> bool {
        (self.kind, self.stride, self.len) == (other.kind, other.stride, other.len)
            && self.first == other.first.wrapping_add(places * self.kind.width())
    }

    /// Whether they are integers that `map_indices` gives exactly.
    pub fn fit_i64(&self) -> bool {
        use NumberType::{I8, I16, I32, I64, U8, U16, U32};
        matches!(self.kind, I8 | I16 | I32 | I64 | U8 | U16 | U32)
    }

    /// Start fetching `bytes` from the row `start` on, if the numbers lie close. Any row will do.
    #[inline(always)]
    pub fn prefetch<L: Lanes>(&self, start: usize, bytes: usize) {
        if let stride @ 1..=8 = self.stride as usize {
            for line in 0..bytes / 64 {
                L::prefetch(self.first.wrapping_add(start * stride + 64 * line));
            }
        }
    }

    /// Convert the numbers from `start` on into `out`. `T` must be as wide as `self.kind`.
    #[inline(always)]
    fn convert<T: Copy, U>(&self, start: usize, out: &mut [U], convert: impl Fn(T) -> U) {
        assert!(start <= self.len && out.len() <= self.len - start);
        let first = self.address(start);
        // SAFETY: the rows are in range, as just checked. The first loop is the second with a
        // constant stride, which lets it vectorise.
        unsafe {
            if self.stride == size_of::<T>() as isize {
                for (i, slot) in out.iter_mut().enumerate() {
                    *slot = convert(first.cast::<T>().add(i).read_unaligned());
                }
            } else {
                for (i, slot) in out.iter_mut().enumerate() {
                    *slot = convert(
                        first.offset(i as isize * self.stride).cast::<T>().read_unaligned(),
                    );
                }
            }
        }
    }

    /// The numbers as float64, where they lie, if they are laid out as a slice.
    #[inline(always)]
    #[allow(clippy::cast_ptr_alignment, reason = "checked")]
    pub fn as_floats(&self) -> Option<&'a [f64]> {
        let first = self.first.cast::<f64>();
        let is_slice =
            self.kind == NumberType::F64 && self.stride == 8 && self.len > 0 && first.is_aligned();
        // SAFETY: `len` aligned float64 follow each other there.
        is_slice.then(|| unsafe { std::slice::from_raw_parts(first, self.len) })
    }

    #[inline(always)]
    pub fn widen(&self, start: usize, out: &mut [f64]) {
        by_integer_type!(self.kind, T => self.convert(start, out, |v: T| v as f64),
            NumberType::Bool => self.convert(start, out, |v: u8| f64::from(v.min(1))),
            NumberType::F16 => self.convert(start, out, widen_half),
            NumberType::F32 => self.convert(start, out, |v: f32| f64::from(v)),
            NumberType::F64 => self.convert(start, out, |v: f64| v),
        );
    }

    /// `lookup` of each number as an index. One that is no integer is `i64::MAX`.
    #[inline(always)]
    pub fn map_indices<U>(&self, start: usize, out: &mut [U], lookup: impl Fn(i64) -> U) {
        by_integer_type!(self.kind, T => self.convert(start, out, |v: T| lookup(v as i64)),
            _ => out.fill_with(|| lookup(i64::MAX)),
        );
    }

    #[inline(always)]
    pub fn index(&self, row: usize) -> i64 {
        let mut index = [0];
        self.map_indices(row, &mut index, |i| i);
        index[0]
    }

    pub fn cell(&self, row: usize) -> Cell<'a> {
        let mut wide = [0.0];
        self.widen(row, &mut wide);
        match self.kind {
            _ if wide[0].is_nan() => Cell::Null,
            NumberType::Bool => Cell::Bool(wide[0] != 0.0),
            NumberType::F16 | NumberType::F32 => Cell::Float32(wide[0] as f32),
            NumberType::F64 => Cell::Float(wide[0]),
            NumberType::U64 => Cell::Integer(i128::from(self.index(row) as u64)),
            _ => Cell::Integer(i128::from(self.index(row))),
        }
    }
}

#[inline(always)]
fn widen_half(bits: u16) -> f64 {
    let (exponent, fraction) = ((bits >> 10) & 0x1f, f64::from(bits & 0x3ff));
    let magnitude = match exponent {
        0 => fraction / f64::from(1 << 24),
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1024.0 + fraction) * f64::from(1_u32 << exponent) / f64::from(1 << 25),
    };
    if bits >> 15 == 0 { magnitude } else { -magnitude }
}
