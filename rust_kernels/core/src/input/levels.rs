//! Matching cells to a category's levels.
//!
//! A cell's *slot* is its level's index or, after the levels: missing, unseen, unreadable.

use super::column::spells_missing;
use super::dense::{dense_slots, look_up_floats, look_up_integers};
use super::{Cell, Column, Values};
use crate::binner::Binner;
use crate::definition::Label;
use crate::simd::Lanes;
use foldhash::HashMap;
use std::hash::Hash;
use unicode_normalization::UnicodeNormalization;

/// A larger dictionary is matched row by row, to bound memory.
const LARGEST_MATCHED_DICTIONARY: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Levels {
    /// Each level's coded value.
    codes: Vec<f64>,
    index: Index,
    /// Whether a word such as "NA" is an unseen level, and not a missing value.
    pub is_verbatim: bool,
}

#[derive(Clone, Debug)]
enum Index {
    Text { exact: HashMap<Box<[u8]>, u32>, folded: Aliases<String> },
    Numeric(NumericIndex),
}

#[derive(Clone, Debug)]
struct NumericIndex {
    binner: Binner,
    /// For each bin: its lower edge, the slot of that value, and the slot of the others.
    bins: Vec<(f64, u32, u32)>,
    /// Levels that float32 cannot hold, by their nearest float32's bits.
    narrowed: Aliases<u32>,
    /// Levels learned from float32, by the bits of the decimal that they print as.
    widened: Aliases<u64>,
    /// Where the levels are integers near each other, what `dense_slots` gives.
    dense: Option<(i64, Vec<u32>)>,
    boolean: bool,
}

/// Other spellings of levels. One that two levels share matches neither.
type Aliases<K> = HashMap<K, Option<u32>>;

fn aliases<K: Hash + Eq>(spellings: impl Iterator<Item = Option<K>>) -> Aliases<K> {
    let mut table = Aliases::default();
    for (slot, spelling) in (0..).zip(spellings) {
        if let Some(key) = spelling {
            table.entry(key).and_modify(|shared| *shared = None).or_insert(Some(slot));
        }
    }
    table
}

/// What is left of a text when case, outer spaces and the encoding of accents are ignored.
pub fn fold(text: &str) -> String {
    let lower = text.trim().to_lowercase();
    if lower.is_ascii() { lower } else { lower.nfc().collect() }
}

impl Levels {
    /// `labels` are of one type. `None` if one is repeated or not finite.
    pub fn new(labels: &[Label]) -> Option<Self> {
        let (mut texts, mut codes) = (Vec::new(), Vec::new());
        for label in labels {
            match *label {
                Label::Text(ref text) => texts.push(text.as_str()),
                Label::Bool(value) => codes.push(f64::from(value)),
                Label::Integer(value) => codes.push(value as f64),
                Label::Float(value) => codes.push(value.is_finite().then_some(value)?),
            }
        }
        let levels = if codes.is_empty() {
            Self::texts(&texts)
        } else {
            Self::numbers(codes, matches!(labels[0], Label::Bool(_)))
        };
        let distinct = match &levels.index {
            Index::Text { exact, .. } => exact.len(),
            Index::Numeric(index) => index.binner.missing_bin() as usize - 1,
        };
        (distinct == labels.len()).then_some(levels)
    }

    pub fn is_text(&self) -> bool {
        matches!(self.index, Index::Text { .. })
    }

    fn texts(levels: &[&str]) -> Self {
        let exact = levels.iter().map(|level| level.as_bytes().into()).zip(0..).collect();
        let folded = aliases(levels.iter().map(|level| Some(fold(level))));
        let codes = (0..levels.len()).map(|index| index as f64).collect();
        Self { codes, index: Index::Text { exact, folded }, is_verbatim: false }
    }

    /// Booleans are 0 and 1.
    fn numbers(codes: Vec<f64>, boolean: bool) -> Self {
        let (missing, unseen) = (codes.len() as u32, codes.len() as u32 + 1);
        let mut levels: Vec<_> =
            codes.iter().zip(0..).map(|(&v, slot)| (v, slot, unseen)).collect();
        levels.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let bins =
            [&[(f64::NAN, unseen, unseen)], &levels[..], &[(f64::NAN, missing, missing)]].concat();
        let is_float32 = |v: f64| f64::from(v as f32) == v;
        let narrowed =
            aliases(codes.iter().map(|&v| {
                (!is_float32(v) && (v as f32).is_normal()).then(|| (v as f32).to_bits())
            }));
        let widened = aliases(codes.iter().map(|&v| {
            let printed = (is_float32(v) && v.fract() != 0.0).then(|| (v as f32).to_string())?;
            printed.parse().ok().map(f64::to_bits)
        }));
        let (binner, dense) = (Binner::new(codes.clone()), dense_slots(&codes, missing, unseen));
        Self {
            codes,
            is_verbatim: false,
            index: Index::Numeric(NumericIndex { binner, bins, narrowed, widened, dense, boolean }),
        }
    }

    pub fn missing(&self) -> u32 {
        self.codes.len() as u32
    }

    pub fn unseen(&self) -> u32 {
        self.missing() + 1
    }

    pub fn unreadable(&self) -> u32 {
        self.missing() + 2
    }

    /// Each slot's coded value. An unseen level is +∞, which no level is.
    pub fn samples(&self) -> impl Iterator<Item = f64> + Clone {
        self.codes.iter().copied().chain([f64::NAN, f64::INFINITY, f64::NAN])
    }

    #[inline(always)]
    pub fn slot(&self, cell: Cell) -> u32 {
        if let (Index::Text { exact, .. }, Cell::Text(bytes)) = (&self.index, cell)
            && let Some(&slot) = exact.get(bytes)
        {
            return slot;
        }
        self.inexact_slot(cell)
    }

    fn inexact_slot(&self, cell: Cell) -> u32 {
        let unseen = self.unseen();
        let spelled = |texts: [&str; 2]| {
            let slots = texts.into_iter().map(|text| self.slot(Cell::Text(text.as_bytes())));
            slots.into_iter().find(|&slot| slot < self.missing()).unwrap_or(unseen)
        };
        let printed = |number: String| spelled([&number, &format!("{number}.0")]);
        match (&self.index, cell) {
            (_, Cell::Null) => self.missing(),
            (_, Cell::Damaged) => self.unreadable(),
            (Index::Numeric(index), _) => self.numeric_slot(index, cell),
            (Index::Text { folded, .. }, Cell::Text(bytes)) => {
                let Ok(text) = str::from_utf8(bytes).map(str::trim) else {
                    return self.unreadable();
                };
                match folded.get(&fold(text)) {
                    Some(slot) => slot.unwrap_or(unseen),
                    None if !self.is_verbatim && spells_missing(text) => self.missing(),
                    None => unseen,
                }
            }
            (_, Cell::Bool(value)) => spelled(if value { ["true", "1"] } else { ["false", "0"] }),
            (_, Cell::Integer(value)) => printed(value.to_string()),
            (_, Cell::Float32(value)) => printed((value + 0.0).to_string()),
            (_, Cell::Float(value)) => printed((value + 0.0).to_string()),
        }
    }

    fn numeric_slot(&self, index: &NumericIndex, cell: Cell) -> u32 {
        let Some(value) = cell.number().or_else(|| self.truth_value(cell)) else {
            return if index.boolean { self.unseen() } else { self.unreadable() };
        };
        if value.is_nan() {
            return self.missing();
        }
        let levels = &index.bins[1..=self.codes.len()];
        if let Some(&(level, slot, _)) = levels.get(levels.partition_point(|level| level.0 < value))
            && level == value
        {
            return slot;
        }
        // A whole number is taken for a rounded one only when it really came as float32.
        let maybe_float32 = matches!(cell, Cell::Float32(_))
            || (value.fract() != 0.0 && f64::from(value as f32) == value);
        let alias = if maybe_float32 {
            index.narrowed.get(&(value as f32).to_bits())
        } else {
            index.widened.get(&value.to_bits())
        };
        alias.copied().flatten().unwrap_or(self.unseen())
    }

    /// `true` and `false`, or `yes` and `no`, stand for 1 and 0 where there are no other levels.
    fn truth_value(&self, cell: Cell) -> Option<f64> {
        let Cell::Text(bytes) = cell else { return None };
        let word = bytes.trim_ascii();
        let words = ["false", "true", "no", "yes"];
        let value = words.iter().position(|w| word.eq_ignore_ascii_case(w.as_bytes()))? % 2;
        self.codes.iter().all(|&code| code == 0.0 || code == 1.0).then_some(value as f64)
    }
}

/// One column, made ready for matching a block at a time.
pub struct LevelReader<'a> {
    levels: &'a Levels,
    column: &'a Column<'a>,
    /// For a dictionary column: the slots of null, of each entry, and of a code past the end.
    entries: Vec<u32>,
}

impl<'a> LevelReader<'a> {
    #[inline]
    pub fn new(levels: &'a Levels, column: &'a Column<'a>) -> Self {
        let entries = match &column.values {
            Values::Coded { dictionary, .. }
                if dictionary.rows() <= column.rows().min(LARGEST_MATCHED_DICTIONARY) =>
            {
                let slots = (0..dictionary.rows()).map(|row| levels.slot(dictionary.cell(row)));
                std::iter::once(levels.missing())
                    .chain(slots)
                    .chain([levels.unreadable()])
                    .collect()
            }
            _ => Vec::new(),
        };
        Self { levels, column, entries }
    }

    /// Write the slots of the rows from `start` on. `buffer` is as long as `slots`.
    #[inline(always)]
    pub fn read<L: Lanes>(&self, start: usize, buffer: &mut [f64], slots: &mut [u32]) {
        let Self { levels, column, entries } = self;
        match (&column.values, &levels.index) {
            (Values::Coded { codes, .. }, _) if !entries.is_empty() => {
                let position = |code: i64| (code.clamp(-1, 1 << 30) + 1) as u32;
                look_up_integers::<L>(codes, start, position, entries, slots);
                column.fill_nulls(start, slots, levels.missing());
            }
            (
                Values::Numbers(numbers),
                Index::Numeric(NumericIndex { dense: Some((least, table)), .. }),
            ) if numbers.fit_i64() => {
                let least = *least;
                let position = |v: i64| (v.wrapping_sub(least) as u64).min(1 << 30) as u32 + 1;
                look_up_integers::<L>(numbers, start, position, table, slots);
                column.fill_nulls(start, slots, levels.missing());
            }
            (Values::Numbers(_), Index::Numeric(index)) => {
                let (values, _) = column.floats(start, buffer);
                if let Some((least, table)) = &index.dense {
                    look_up_floats::<L>(values, *least as f64, table, slots);
                } else {
                    index.binner.bin::<L>(values, slots);
                    for (slot, &value) in slots.iter_mut().zip(values) {
                        let (level, at_level, elsewhere) = index.bins[*slot as usize];
                        *slot =
                            std::hint::select_unpredictable(level == value, at_level, elsewhere);
                    }
                }
                if !(index.narrowed.is_empty() && index.widened.is_empty()) {
                    for (i, slot) in slots.iter_mut().enumerate() {
                        if *slot == levels.unseen() {
                            *slot = levels.inexact_slot(column.cell(start + i));
                        }
                    }
                }
            }
            _ => {
                for (i, slot) in slots.iter_mut().enumerate() {
                    *slot = levels.slot(column.cell(start + i));
                }
            }
        }
    }
}
