//! A copy of a model's inputs as it read them, from which the same scores follow bit for bit.

use std::sync::Arc;

use calm_core::input::{Column, Input, Role};
use calm_core::simd::Backend;

use super::Spelled;
use crate::models::{Prepared, Served};

pub enum Stored {
    /// NaN is a missing value.
    Numbers(Vec<f64>),
    /// An index into the feature's levels followed by `unseen`, or −1 for a missing value.
    Levels { codes: Vec<i32>, unseen: Spelled },
    /// The calibrator's further column, whose levels change from one revision to the next.
    Texts(Spelled),
}

pub struct Rows {
    pub served: Arc<Served>,
    /// In the order of the model's inputs.
    pub columns: Vec<Stored>,
    coded: Vec<f64>,
}

/// What matches each feature that has levels to them.
struct Matchers(Vec<Option<Input>>, Backend);

impl Prepared for Matchers {
    fn new(Served { predictor, description, .. }: &Served) -> Self {
        let matcher = |(j, name): (usize, &String)| {
            let input =
                Input::new(name.clone(), Role::Feature, Some(predictor.levels(j)?.to_vec()));
            let is_verbatim = description.features.get(j).is_some_and(|feature| feature.verbatim);
            Some(input.expect("the model has these levels").verbatim(is_verbatim))
        };
        let matchers = predictor.feature_names().iter().enumerate().map(matcher).collect();
        Self(matchers, Backend::chosen().expect("the model has been loaded"))
    }
}

impl Rows {
    pub fn new(served: &Arc<Served>) -> Self {
        let predictor = &served.predictor;
        let column = |j| match predictor.levels(j) {
            Some(_) if j >= predictor.feature_names().len() => Stored::Texts(Spelled::default()),
            Some([calm_core::Label::Text(_), ..]) => {
                Stored::Levels { codes: Vec::new(), unseen: Spelled::default() }
            }
            _ => Stored::Numbers(Vec::new()),
        };
        let columns = (0..predictor.input_names().len()).map(column).collect();
        Self { served: Arc::clone(served), columns, coded: Vec::new() }
    }

    /// Appends columns that have been scored, and returns about how many bytes they take here.
    pub fn append(&mut self, columns: &[Column]) -> usize {
        let Matchers(matchers, backend) = self.served.prepared::<Matchers>();
        let (rows, coded) = (columns[0].rows(), &mut self.coded);
        let mut size = 8 * rows * columns.len();
        coded.resize(rows, 0.0);
        for (j, (stored, column)) in self.columns.iter_mut().zip(columns).enumerate() {
            let matcher = matchers.get(j).and_then(Option::as_ref);
            if let Some(matcher) = matcher {
                matcher.code(column, false, *backend, coded);
            }
            match stored {
                Stored::Numbers(numbers) if matcher.is_none() => {
                    numbers.extend_from_slice(column.floats(0, coded).0);
                }
                Stored::Numbers(numbers) => {
                    let kept = |(row, &level): (usize, &f64)| match level {
                        f64::INFINITY => column.cell(row).number().unwrap_or(level),
                        _ => level,
                    };
                    numbers.extend(coded.iter().enumerate().map(kept));
                }
                Stored::Levels { codes, unseen } => {
                    let known = matcher.and_then(Input::labels).map_or(0, <[_]>::len);
                    let before = unseen.size();
                    codes.extend(coded.iter().enumerate().map(|(row, &code)| match code {
                        f64::INFINITY => {
                            unseen.push(column.cell(row));
                            (known + unseen.ends.len() - 1) as i32
                        }
                        _ if code.is_nan() => -1,
                        _ => code as i32,
                    }));
                    size += unseen.size() - before;
                }
                Stored::Texts(texts) => {
                    let before = texts.size();
                    (0..rows).for_each(|row| texts.push(column.cell(row)));
                    size += texts.size() - before;
                }
            }
        }
        size
    }
}
