//! Generates the messages of `calm.v1.Scoring` and of the Open Inference Protocol.

use protox::prost_reflect::prost_types::DescriptorProto;
use protox::prost_reflect::prost_types::field_descriptor_proto::{Label, Type};

const FOLDER: &str = "../../protos";
const FILES: [&str; 2] = ["calm/v1/scoring.proto", "inference/inference.proto"];

/// Submessages that hold a batch. They are declared as `repeated bytes`, which is the same on the
/// wire, so that they can be measured before they are decoded, and then read in place.
const LEFT_ENCODED: [(&str, &str); 3] =
    [("ScoreRequest", "columns"), ("ScoreRequest", "bundle"), ("InferInputTensor", "contents")];

fn leave_encoded(message: &mut DescriptorProto) {
    let name = message.name().to_owned();
    for field in &mut message.field {
        if LEFT_ENCODED.contains(&(&name, field.name())) {
            field.set_type(Type::Bytes);
            field.set_label(Label::Repeated);
            field.type_name = None;
        }
    }
    message.nested_type.iter_mut().for_each(leave_encoded);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed={FOLDER}/{file}");
    }
    let mut descriptors = protox::compile(FILES, [FOLDER])?;
    descriptors.file.iter_mut().flat_map(|file| &mut file.message_type).for_each(leave_encoded);
    prost_build::Config::new()
        .bytes(["."])
        .btree_map(["."])
        .disable_comments(["."])
        .compile_fds(descriptors)?;
    Ok(())
}
