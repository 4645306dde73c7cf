//! Compiles the messages of the `.calm` file.

use protox::prost_reflect::prost_types::DescriptorProto;
use protox::prost_reflect::prost_types::field_descriptor_proto::{Label, Type};

/// prost leaves out a double that equals zero, also −0.0, which other libraries write. As options,
/// doubles are written back as they were read, and so a digest is the same in every language.
fn keep_zeros(message: &mut DescriptorProto) {
    for field in &mut message.field {
        if field.r#type() == Type::Double && field.label() != Label::Repeated {
            field.proto3_optional = Some(true);
        }
    }
    message.nested_type.iter_mut().for_each(keep_zeros);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../protos/calm/v1/model.proto");
    println!("cargo::rerun-if-changed=../../protos/calm/v1/calibrator.proto");
    let mut protos = protox::compile(["calm/v1/model.proto"], ["../../protos"])?;
    protos.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(keep_zeros);
    Ok(prost_build::Config::new().disable_comments(["."]).compile_fds(protos)?)
}
