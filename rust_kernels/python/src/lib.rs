//! `calm_service._kernels`. Its types are declared in `calm_service/_kernels/*.pyi`.

mod arrow;
mod arrow_stream;
mod boosting;
mod calibration;
mod columns;
mod decisions;
mod errors;
mod format;
mod framing;
mod inputs;
mod objects;
mod partition;
mod predictor;
mod results;
mod server;
mod settings;
mod terms;

use pyo3::prelude::*;

type Register = fn(&Bound<'_, PyModule>) -> PyResult<()>;

#[pymodule]
fn _kernels(module: &Bound<'_, PyModule>) -> PyResult<()> {
    settings::register(module)?;
    arrow::register(module)?;
    format::register(module)?;
    objects::register(module)?;
    framing::register(module)?;
    inputs::register(module)?;
    arrow_stream::register(module)?;
    terms::register(module)?;
    predictor::register(module)?;
    let submodules: [(&str, Register); 4] = [
        ("boosting", boosting::register),
        ("calibration", calibration::register),
        ("partition", partition::register),
        ("server", server::register),
    ];
    for (name, register) in submodules {
        let submodule = PyModule::new(module.py(), name)?;
        register(&submodule)?;
        module.add_submodule(&submodule)?;
    }
    Ok(())
}
