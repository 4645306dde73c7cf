//! Reading one column as a feature does, without scoring it.

use crate::columns::column;
use crate::settings::backend;
use calm_core::input::{Column, LevelReader, Levels};
use calm_core::simd::{Kernel, Lanes};
use numpy::{PyArray1, PyReadwriteArray1};
use pyo3::prelude::*;

/// The levels of a `Feature`, or `None` for a number.
pub fn levels(feature: &Bound<'_, PyAny>) -> PyResult<Option<Levels>> {
    let levels = feature.getattr("levels")?;
    Ok(match feature.getattr("kind")?.extract::<&str>()? {
        "number" => None,
        "text" => Some(Levels::texts(&levels.extract::<Vec<String>>()?)),
        kind => Some(Levels::numbers(levels.extract()?, kind == "boolean")),
    })
}

#[pyclass(frozen, module = "calm_service._kernels")]
struct Coder(Option<Levels>);

#[pymethods]
impl Coder {
    #[new]
    fn new(feature: &Bound<'_, PyAny>) -> PyResult<Self> {
        levels(feature).map(Self)
    }

    /// Write the column's coded values, and return the rows that cannot be read.
    fn read<'py>(
        &self,
        source: &Bound<'py, PyAny>,
        mut out: PyReadwriteArray1<f64>,
    ) -> PyResult<Bound<'py, PyArray1<usize>>> {
        let (column, backend) = (column(source)?, backend()?);
        let read = Read { levels: self.0.as_ref(), column: &column, out: out.as_slice_mut()? };
        Ok(PyArray1::from_vec(source.py(), source.py().detach(|| backend.run(read))))
    }
}

struct Read<'a> {
    levels: Option<&'a Levels>,
    column: &'a Column<'a>,
    out: &'a mut [f64],
}

impl Kernel for Read<'_> {
    type Output = Vec<usize>;

    #[inline(always)]
    fn run<L: Lanes>(self) -> Vec<usize> {
        const BLOCK: usize = 1024;
        let Self { levels, column, out } = self;
        let mut unreadable = Vec::new();
        let blocks = (0..).step_by(BLOCK).zip(out.chunks_mut(BLOCK));
        if let Some(levels) = levels {
            let (reader, codes) =
                (LevelReader::new(levels, column), levels.samples().collect::<Vec<_>>());
            let mut slots = [0; BLOCK];
            for (start, block) in blocks {
                reader.read::<L>(start, block, &mut slots[..block.len()]);
                for (i, (value, &slot)) in block.iter_mut().zip(&slots).enumerate() {
                    *value = codes[slot as usize];
                    unreadable.extend((slot == levels.unreadable()).then_some(start + i));
                }
            }
        } else {
            let mut buffer = [0.0; BLOCK];
            for (start, block) in blocks {
                let (values, readable) = column.floats(start, &mut buffer[..block.len()]);
                block.copy_from_slice(values);
                if !readable {
                    let rows = start..start + block.len();
                    unreadable.extend(rows.filter(|&row| column.cell(row).number().is_none()));
                }
            }
        }
        unreadable
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Coder>()
}
