//! A model's named inputs, and which cells each of them refuses.

use super::{Cell, Column, LevelReader, Levels};
use crate::definition::Label;
use crate::errors::{InputError, ModelError, quoted};
use crate::simd::{Backend, Kernel, Lanes};
use std::sync::Arc;

const BLOCK: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Feature,
    /// A feature of a calibrator alone. No average can stand in for a missing one.
    Logit,
    Offset,
    Exposure,
}

impl Role {
    /// Whether a number of this role may be `value`. NaN is a missing one.
    #[inline(always)]
    pub fn takes(self, value: f64) -> bool {
        match self {
            Self::Feature => true,
            Self::Logit => !value.is_nan(),
            Self::Offset => value.is_finite(),
            Self::Exposure => value.is_finite() & (value >= 0.0),
        }
    }
}

#[derive(Debug)]
pub struct Input {
    pub name: String,
    pub role: Role,
    /// Whether the model has learned what a missing value means, so that `strict` takes one.
    pub learned_missing: bool,
    /// A number's special values that training lacked. They count as unseen levels do.
    pub unseen: Vec<f64>,
    category: Option<(Vec<Label>, Arc<Levels>)>,
}

impl Input {
    /// A number or, given `labels`, a category.
    pub fn new(name: String, role: Role, labels: Option<Vec<Label>>) -> Result<Self, ModelError> {
        let index = |labels: Vec<Label>| match Levels::new(&labels) {
            Some(levels) => Ok((labels, Arc::new(levels))),
            None => Err(ModelError(format!(
                "{} has a level that is repeated or not finite",
                quoted(&name)
            ))),
        };
        let category = labels.map(index).transpose()?;
        Ok(Self { name, role, learned_missing: false, unseen: Vec::new(), category })
    }

    /// The same input, where only a null is missing among text levels if it `is_verbatim`.
    #[must_use]
    pub fn verbatim(mut self, is_verbatim: bool) -> Self {
        if let Some((_, levels)) = &mut self.category {
            Arc::make_mut(levels).is_verbatim = is_verbatim;
        }
        self
    }

    pub fn labels(&self) -> Option<&[Label]> {
        self.category.as_ref().map(|(labels, _)| &labels[..])
    }

    pub(crate) fn levels(&self) -> Option<&Arc<Levels>> {
        self.category.as_ref().map(|(_, levels)| levels)
    }

    /// Write the column's coded values, and return the rows that are refused. A missing value is
    /// NaN, and an unseen level +∞.
    pub fn code(
        &self,
        column: &Column,
        strict: bool,
        backend: Backend,
        out: &mut [f64],
    ) -> Vec<usize> {
        backend.run(Coding { input: self, column, strict, out })
    }

    /// Why the cell, which `code` refused, cannot be scored.
    fn fault(&self, cell: Cell) -> InputError {
        let value = cell.printed().map_or_else(|| "unreadable".into(), |text| quoted(&text));
        let slot = self.levels().map(|levels| (levels, levels.slot(cell)));
        let number = cell.number();
        let is_missing =
            slot.map_or(number.is_some_and(f64::is_nan), |(l, slot)| slot == l.missing());
        let what = match (slot, self.role) {
            (_, Role::Feature) if is_missing => {
                "is missing, and the model has learned nothing for that".into()
            }
            _ if is_missing => "needs a number, but is missing".into(),
            (Some((levels, slot)), _) if slot == levels.unseen() => {
                format!("is {value}, a level that the model has not seen")
            }
            (Some((levels, _)), _) if levels.is_text() => {
                format!("needs UTF-8 text, but is {value}")
            }
            (_, Role::Feature) if number.is_some_and(|number| self.unseen.contains(&number)) => {
                format!("is {value}, a special value that the model has not seen")
            }
            (_, Role::Offset) if number.is_some() => {
                format!("needs a finite number, but is {value}")
            }
            (_, Role::Exposure) if number.is_some() => {
                format!("needs a finite number that is not negative, but is {value}")
            }
            _ => format!("needs a number, but is {value}"),
        };
        InputError::of_column(&self.name, what)
    }
}

/// The first fault of each row that cannot be scored, in row order. With `strict`, an unseen level
/// is a fault, and so is a missing value that the model has not learned.
pub fn faults<'a>(
    inputs: &'a [impl AsRef<Input>],
    columns: &'a [Column],
    strict: bool,
    backend: Backend,
) -> impl Iterator<Item = InputError> + 'a {
    let rows = columns.first().map_or(0, Column::rows);
    let (mut coded, mut culprits) = (vec![0.0; rows], vec![None; rows]);
    for (j, (input, column)) in inputs.iter().zip(columns).enumerate().rev() {
        for row in input.as_ref().code(column, strict, backend, &mut coded) {
            culprits[row] = Some(j as u32);
        }
    }
    culprits.into_iter().enumerate().filter_map(|(row, j)| {
        j.map(|j| inputs[j as usize].as_ref().fault(columns[j as usize].cell(row)).in_row(row))
    })
}

impl AsRef<Self> for Input {
    fn as_ref(&self) -> &Self {
        self
    }
}

struct Coding<'a> {
    input: &'a Input,
    column: &'a Column<'a>,
    strict: bool,
    out: &'a mut [f64],
}

impl Kernel for Coding<'_> {
    type Output = Vec<usize>;

    #[inline(always)]
    fn run<L: Lanes>(self) -> Vec<usize> {
        let Self { input, column, strict, out } = self;
        let (refuses_missing, mut refused) = (strict && !input.learned_missing, Vec::new());
        let blocks = (0..).step_by(BLOCK).zip(out.chunks_mut(BLOCK));
        if let Some(levels) = input.levels() {
            // Missing, unseen and unreadable are the last three slots, in that order.
            let first_refused =
                levels.unreadable() - u32::from(strict) - u32::from(refuses_missing);
            let (reader, mut slots) = (LevelReader::new(levels, column), [0; BLOCK]);
            let codes: Vec<_> = levels.samples().collect();
            for (start, block) in blocks {
                reader.read::<L>(start, block, &mut slots[..block.len()]);
                for (i, (value, &slot)) in block.iter_mut().zip(&slots).enumerate() {
                    *value = codes[slot as usize];
                    refused.extend((slot >= first_refused).then_some(start + i));
                }
            }
        } else {
            let mut buffer = [0.0; BLOCK];
            let unseen = if strict { &input.unseen[..] } else { &[] };
            for (start, block) in blocks {
                let (values, readable) = column.floats(start, &mut buffer[..block.len()]);
                block.copy_from_slice(values);
                if !readable || refuses_missing || input.role != Role::Feature || !unseen.is_empty()
                {
                    refused.extend((start..).zip(values).filter_map(|(row, &value)| {
                        let is_refused = value.is_nan()
                            && (refuses_missing || column.cell(row).number().is_none());
                        (is_refused || !input.role.takes(value) || unseen.contains(&value))
                            .then_some(row)
                    }));
                }
            }
        }
        refused
    }
}
