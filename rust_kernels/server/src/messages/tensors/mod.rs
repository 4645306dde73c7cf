//! The Open Inference Protocol's tensors and parameters, whether protobuf or JSON brought them.

mod inputs;
mod outputs;
mod tensor;

pub use inputs::{Elements, Inputs};
pub use outputs::{OutputTensor, OutputValues, Outputs, Parameter, counts_json};
pub use tensor::{Datatype, Tensor};
