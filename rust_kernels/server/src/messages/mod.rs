//! Requests as the predictor's columns, and its scores as replies.

pub mod arrow;
pub mod calm;
pub mod columns;
pub mod inference;
pub mod tensors;
pub mod wire;
