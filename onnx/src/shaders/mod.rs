//! Writes a shader in Dream for each group of nodes. Its frame comes from `system.onnx.operators`, and its arithmetic
//! is lambdas. No text of the model's appears in it.

mod cells;
mod functions;
mod index;
mod kernels;
mod products;
mod tiles;
mod writer;

pub use kernels::{Kernel, Kernels};
pub use products::{Contracted, behind_views, contraction, reverse};

use crate::Element;
use crate::element::OnnxElement;
use crate::fusion::Group;
use crate::size::Size;
use crate::target::Target;
use crate::tensor::{Number, Op, Tensor};
use rustc_hash::FxHashSet;
use std::fmt::Write;
use tiles::Tile;
use writer::Writer;

/// How a shader's threads are arranged.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Workgroup {
    Threads(u32),
    Tile(Tile),
}

/// A shader, with all that one dispatch of it needs. Its parameters are the buffers of `reads`, then the one that it
/// writes, and then `arguments`.
pub struct Shader {
    kind: &'static str,
    /// From its parameters on.
    text: String,
    is_differentiable: bool,
    workgroup: Workgroup,
    /// Those that other sizes would take.
    alternatives: Vec<Workgroup>,
    pub groups: Size,
    pub reads: Vec<Tensor>,
    pub arguments: Vec<(Element, Number)>,
    /// The orders of the nodes that it computes.
    pub computed: Vec<u64>,
    /// The types of its values.
    pub elements: Vec<Element>,
}

/// What every shader of a plan is written with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub target: Target,
    /// The nodes that have buffers, by their order.
    pub roots: &'a FxHashSet<u64>,
}

impl<'a> Context<'a> {
    fn writer(self, own: Option<&Tensor>) -> Writer<'a> {
        Writer::new(self.target, self.roots, own)
    }

    /// `flag` is what a root that forbids something raises the first cell of its buffer to.
    pub fn write(self, group: &Group, flag: i64) -> Vec<Shader> {
        let root = &group.root;
        let mut shaders = match (&root.op, &group.product) {
            (_, Some(product)) => return vec![products::forward(self, root, product)],
            (&Op::Join(axis), _) => cells::join(self, root, axis),
            (&Op::Scan(combine), _) => vec![cells::scan(self, root, combine)],
            (&Op::Scatter(combine), _) => vec![cells::scatter(self, root, combine)],
            (Op::Forbid(_), _) => vec![cells::forbid(self, root, flag)],
            // A tape's error names this shader.
            (Op::Opaque, _) if group.reductions.is_empty() => {
                vec![Shader { kind: "quantize", ..cells::map(self, root) }]
            }
            _ if group.reductions.is_empty() => vec![cells::map(self, root)],
            _ => vec![cells::rows(self, group)],
        };
        for shader in &mut shaders {
            shader.is_differentiable = self.target.is_taped && root.op != Op::Opaque;
            shader.computed.push(root.order);
        }
        shaders
    }
}

impl Writer<'_> {
    fn finish(self, kind: &'static str, written: Element, workgroup: Workgroup, groups: Size) -> Shader {
        let Self { text: body, reads, arguments, computed, elements, .. } = self;
        let buffer = |element: Element| format!("GpuBuffer<{}>", element.in_dream());
        let names = Vec::from_iter((0..reads.len()).map(|k| format!("b{k}"))).join(", ");
        let types = Vec::from_iter(reads.iter().map(|read| buffer(read.element))).join(", ");
        // The buffers of a tuple can share bindings, on a device that has few.
        let (mut text, opening) = match reads.len() {
            0 => (String::from("("), String::new()),
            1 => (format!("(@readonly b0: {types}, "), String::new()),
            _ => (format!("(@readonly reads: ({types}), "), format!("let ({names}) = reads;\n")),
        };
        text += &format!("out: {}", buffer(written));
        for (k, (element, _)) in arguments.iter().enumerate() {
            write!(text, ", a{k}: {}", element.in_dream()).expect("a string takes any text");
        }
        text.extend(["): void {\n", &opening, &body, "}\n"]);
        Shader {
            kind,
            text,
            is_differentiable: false,
            workgroup,
            alternatives: Vec::new(),
            groups,
            reads,
            arguments,
            computed,
            elements,
        }
    }
}
