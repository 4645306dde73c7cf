//! `calm_service._kernels`. Its types are declared in `calm_service/_kernels/*.pyi`.

mod arrow;
mod boosting;
mod calibration;
mod columns;
mod framing;
mod inputs;
mod ipc;
mod partition;
mod scoring;
mod settings;
mod tensors;
mod terms;

use pyo3::prelude::*;

type Register = fn(&Bound<'_, PyModule>) -> PyResult<()>;

#[pymodule]
fn _kernels(module: &Bound<'_, PyModule>) -> PyResult<()> {
    settings::register(module)?;
    arrow::register(module)?;
    framing::register(module)?;
    inputs::register(module)?;
    ipc::register(module)?;
    tensors::register(module)?;
    terms::register(module)?;
    scoring::register(module)?;
    let submodules: [(&str, Register); 3] = [
        ("boosting", boosting::register),
        ("calibration", calibration::register),
        ("partition", partition::register),
    ];
    for (name, register) in submodules {
        let submodule = PyModule::new(module.py(), name)?;
        register(&submodule)?;
        module.add_submodule(&submodule)?;
    }
    Ok(())
}
