//! Rows of probabilities, given where a logit for each class is due.
//!
//! `export/formula/probabilities.py` states the same rule for SQL and ONNX.

use super::Column;
use crate::errors::InputError;

const BLOCK: usize = 256;
/// How far from 1 a row's sum may be, for 2, 3, 4 and more classes. Standard normal logits come
/// this near in about one row in a million.
const TOLERANCES: [f64; 4] = [1.5e-6, 1.5e-5, 1.5e-4, 1.5e-3];
/// Logits with three decimals, or in half precision, are multiples of one over these.
const GRIDS: [f64; 2] = [1000.0, 2048.0];
const OFF_GRID: f64 = 1e-4;

/// A fault for each row of probabilities, in row order. There are two or more columns.
pub(crate) fn probability_faults(logits: &[Column]) -> Vec<InputError> {
    let (rows, tolerance) = (logits[0].rows(), TOLERANCES[logits.len().min(5) - 2]);
    let (mut buffer, mut sums, mut faults) = ([0.0; BLOCK], [0.0; BLOCK], Vec::new());
    for start in (0..rows).step_by(BLOCK) {
        let sums = &mut sums[..BLOCK.min(rows - start)];
        sums.fill(0.0);
        // A few columns of real logits rule out a whole block.
        let has_suspects = logits.iter().all(|column| {
            let values = column.floats(start, &mut buffer[..sums.len()]).0;
            sums.iter_mut().zip(values).fold(false, |any, (sum, &value)| {
                *sum += if (0.0..=1.0).contains(&value) { value } else { f64::INFINITY };
                any | sum.is_finite()
            })
        });
        if has_suspects {
            let found = (start..).zip(&*sums).filter(|&(row, sum)| {
                (sum - 1.0).abs() <= tolerance && !may_be_chance(logits, row)
            });
            faults.extend(found.map(|(row, _)| {
                InputError::new(
                    "these are probabilities, not logits, since they add up to 1: give their \
                     logarithms, or subtract 1 from each if they are logits",
                )
                .in_row(row)
            }));
        }
    }
    faults
}

/// Whether real logits often add up to 1 as this row does: as (1, 0, 0), or as two coarse numbers.
fn may_be_chance(logits: &[Column], row: usize) -> bool {
    let mut values = logits.iter().filter_map(|column| column.cell(row).number());
    if logits.len() > 2 {
        return values.all(|value| value == 0.0 || value == 1.0);
    }
    values.next().is_some_and(|first| {
        GRIDS.iter().map(|grid| first * grid).any(|steps| (steps - steps.round()).abs() < OFF_GRID)
    })
}
