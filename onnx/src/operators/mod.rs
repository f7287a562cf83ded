//! ONNX's operators, each as a function from lazy tensors to lazy tensors. Every file ends with the table of its own.

mod attention;
mod call;
mod control;
mod convolution;
mod einsum;
mod elementwise;
mod indexing;
mod layout;
mod normalization;
mod pooling;
mod products;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod scatters;
mod sources;
mod windows;

pub use call::Call;
pub use control::CALL;

use crate::Result;
use crate::tensor::{Function, Tensor};
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

pub const NEWEST_OPSET: i64 = 29;
/// As a number of inputs or outputs.
const ANY: usize = usize::MAX;

pub struct Operator {
    pub name: &'static str,
    /// The oldest opset whose form of it is supported.
    pub since: i64,
    /// The most that it takes.
    pub inputs: usize,
    /// A word for each: its name, then `:kind` unless it is an integer, or `=choice|choice` for text.
    pub attributes: &'static str,
    lowering: Lowering,
}

#[derive(Clone, Copy)]
enum Lowering {
    /// Of all its inputs.
    Map(Function),
    One(fn(&mut Call) -> Result<Tensor>),
    /// With the most outputs.
    Many(usize, fn(&mut Call) -> Result<Vec<Tensor>>),
}

const fn operator(
    name: &'static str,
    since: i64,
    inputs: usize,
    attributes: &'static str,
    lowering: Lowering,
) -> Operator {
    Operator { name, since, inputs, attributes, lowering }
}

impl Operator {
    pub fn outputs(&self) -> usize {
        if let Lowering::Many(outputs, _) = self.lowering { outputs } else { 1 }
    }
}

fn all() -> impl Iterator<Item = &'static Operator> {
    let tables = [
        attention::OPERATORS,
        control::OPERATORS,
        convolution::OPERATORS,
        einsum::OPERATORS,
        elementwise::OPERATORS,
        indexing::OPERATORS,
        layout::OPERATORS,
        normalization::OPERATORS,
        pooling::OPERATORS,
        products::OPERATORS,
        quantized::OPERATORS,
        recurrent::OPERATORS,
        reductions::OPERATORS,
        resize::OPERATORS,
        sampling::OPERATORS,
        scatters::OPERATORS,
        sources::OPERATORS,
    ];
    tables.into_iter().flatten()
}

pub fn named(name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Operator>> =
        LazyLock::new(|| all().map(|it| (it.name, it)).collect());
    BY_NAME.get(name).copied()
}

/// Of all that are supported. The loader itself takes care of `Constant`.
pub fn operator_names() -> impl Iterator<Item = &'static str> {
    all().map(|operator| operator.name).chain(["Constant"])
}
