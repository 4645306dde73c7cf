//! Curves and rules from `calm_service.definition`, which has checked them, and the kernels on them.

use crate::settings::backend;
use calm_core::curve::{Curve, Shape};
use calm_core::rules::{Condition, Rule, Test};
use calm_fit::masked;
use numpy::{PyArray1, PyArrayMethods, PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

fn floats(array: &Bound<'_, PyAny>) -> PyResult<Vec<f64>> {
    Ok(array.cast::<PyArray1<f64>>()?.to_vec()?)
}

pub fn curve(object: &Bound<'_, PyAny>) -> PyResult<Curve> {
    let shape = match object.getattr("kind")?.extract::<&str>()? {
        "step" => Shape::Step,
        "linear" => Shape::Linear { slopes: object.getattr("slopes")?.extract()? },
        _ => Shape::Levels { other: object.getattr("other")?.extract()? },
    };
    let (x, y) = (floats(&object.getattr("x")?)?, floats(&object.getattr("y")?)?);
    Ok(Curve { shape, x, y, missing: object.getattr("missing")?.extract()? })
}

/// The rule of a `Leaf`. `None` holds everywhere.
pub fn leaf_rule(leaf: &Bound<'_, PyAny>) -> PyResult<Rule> {
    if leaf.is_none() {
        return Ok(Rule::new());
    }
    let items = leaf.getattr("rule")?.getattr("conditions")?.call_method0("items")?;
    let condition = |item: PyResult<Bound<'_, PyAny>>| {
        let (feature, condition): (usize, Bound<'_, PyAny>) = item?.extract()?;
        let test = if let Some(bounds) = condition.getattr_opt("bounds")? {
            let (least, greatest) = bounds.extract()?;
            Test::Between { least, greatest }
        } else {
            let levels = condition.getattr("levels")?.try_iter()?;
            let mut levels =
                levels.map(|level| level?.extract()).collect::<PyResult<Vec<f64>>>()?;
            levels.sort_unstable_by(f64::total_cmp);
            Test::Among { levels, negated: condition.getattr("negated")?.extract()? }
        };
        Ok(Condition { feature, test, missing: condition.getattr("missing")?.is_truthy()? })
    };
    items.try_iter()?.map(condition).collect()
}

/// Replace each of `values` by the curve's value there.
#[pyfunction]
fn apply_curve(
    object: &Bound<'_, PyAny>,
    mut values: numpy::PyReadwriteArrayDyn<f64>,
) -> PyResult<()> {
    let (curve, backend, values) = (curve(object)?, backend()?, values.as_slice_mut()?);
    object.py().detach(|| curve.apply(backend, values));
    Ok(())
}

#[pyfunction]
fn masked_transform(
    py: Python<'_>,
    columns: Vec<(usize, Bound<'_, PyAny>)>,
    rows: PyReadonlyArray2<f64>,
    mut design: PyReadwriteArray2<f64>,
    mut mask: PyReadwriteArray2<bool>,
) -> PyResult<()> {
    let columns = columns.iter().map(|(feature, leaf)| Ok((*feature, leaf_rule(leaf)?)));
    let columns = columns.collect::<PyResult<Vec<_>>>()?;
    let (dim, rows) = (rows.shape()[1], rows.as_slice()?);
    let (design, mask) = (design.as_slice_mut()?, mask.as_slice_mut()?);
    py.detach(|| masked::transform(&columns, rows, dim, design, mask));
    Ok(())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(apply_curve, module)?)?;
    module.add_function(wrap_pyfunction!(masked_transform, module)?)
}
