//! The search's splits.

use calm_fit::boosting::{Coarse, Growth, Test};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1};
use pyo3::prelude::*;

use super::bags::Residuals;

/// Each row's bin, each bin's group as a curve's feature and as a condition, the ordered groups.
type Grouped<'py> = (PyReadonlyArray1<'py, u32>, Vec<u8>, Vec<u8>, usize);
/// Region, conditioning feature, threshold (none for levels), side bins that go left, choices.
type SplitTuple = (usize, usize, Option<f64>, u64, f64);

#[pyclass(frozen)]
pub struct Splitter {
    /// One row for each feature.
    columns: Py<PyArray2<f64>>,
    features: Vec<Coarse>,
    min_rows: usize,
    charge: f64,
}

impl Splitter {
    fn growth<'a>(
        &'a self,
        residuals: &'a Residuals,
        feature: usize,
        by: &'a [usize],
        min_gain: f64,
    ) -> Growth<'a> {
        let Self { features, min_rows, charge, .. } = self;
        let (residuals, min_rows, charge) = (&residuals.0[..], *min_rows, *charge);
        Growth { features, residuals, feature, by, min_rows, min_gain, charge }
    }
}

#[pymethods]
impl Splitter {
    #[new]
    fn new(
        columns: Py<PyArray2<f64>>,
        features: Vec<Grouped>,
        min_rows: usize,
        charge: f64,
    ) -> PyResult<Self> {
        let coarse = |(bins, groups, sides, own_ordered): Grouped| {
            let bins = bins.as_slice()?;
            let rows = |groups: &[u8]| bins.iter().map(|&bin| groups[bin as usize]).collect();
            let count =
                |groups: &[u8]| groups.iter().max().map_or(0, |&last| usize::from(last) + 1);
            Ok(Coarse {
                own: rows(&groups),
                own_bins: count(&groups),
                own_ordered,
                groups,
                side: rows(&sides),
                side_bins: count(&sides),
                ordered: own_ordered > 0,
            })
        };
        let features = features.into_iter().map(coarse).collect::<PyResult<_>>()?;
        Ok(Self { columns, features, min_rows, charge })
    }

    fn worths(
        &self,
        residuals: &Residuals,
        feature: usize,
        by: Vec<usize>,
        regions: PyReadonlyArray1<u8>,
        count: usize,
        min_gain: f64,
    ) -> PyResult<Vec<f64>> {
        let (py, regions) = (regions.py(), regions.as_slice()?);
        Ok(py.detach(|| self.growth(residuals, feature, &by, min_gain).worths(regions, count)))
    }

    fn grow<'py>(
        &self,
        residuals: &Residuals,
        feature: usize,
        by: Vec<usize>,
        regions: PyReadonlyArray1<'py, u8>,
        room: Vec<usize>,
        min_gain: f64,
    ) -> PyResult<(Bound<'py, PyArray1<u8>>, Vec<SplitTuple>)> {
        let (py, mut regions) = (regions.py(), regions.to_vec()?);
        let columns = self.columns.bind(py).readonly();
        let columns = columns.as_slice()?;
        let growth = self.growth(residuals, feature, &by, min_gain);
        let splits = py.detach(|| growth.grow(&mut regions, room, columns));
        let tuples = splits.into_iter().map(|split| {
            let (threshold, left) = match split.test {
                Test::Below { threshold, missing } => {
                    let missing_bin = self.features[split.by].side_bins - 1;
                    (Some(threshold), u64::from(missing) << missing_bin)
                }
                Test::Among(sides) => (None, sides),
            };
            (split.region, split.by, threshold, left, split.parting.choices)
        });
        Ok((regions.into_pyarray(py), tuples.collect()))
    }
}
