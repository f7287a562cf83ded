//! The tape's own shaders, which work on the floats of gradient buffers.

use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    AtomicOp, Axis, Binary, Builder, Builtin, Compare, Function, Item, Module, Op, Scalar, Shader,
    ShaderParam, ShaderParamKind, Shape, Type,
};

pub(super) const THREADS: u32 = 64;

/// Each takes a thread for each element of its first buffer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kernel {
    /// `(sums)`: adds 1 to each float.
    Seed,
    /// `(sums, terms)`.
    Add,
    /// `(before, after, found, number)`: raises `found[0]` to `number` if a float is zero after, and was not before.
    /// An empty `after` is all zeros.
    FindTaken,
}

impl Kernel {
    pub fn module(self, element: &Shape) -> Module {
        let (name, buffers): (_, &[_]) = match self {
            Self::Seed => ("tape.seed", &[("sums", false)]),
            Self::Add => ("tape.add", &[("sums", false), ("terms", true)]),
            Self::FindTaken => ("tape.find_taken", &[("before", true), ("after", true), ("found", false)]),
        };
        let (mut module, span) = (Module::default(), Span::default());
        let mut b = Builder::new(Function::new(name, span, Origin::Library));
        let [floats, integer] =
            [element.clone(), Shape::Scalar(Scalar::I32)].map(|shape| module.intern_shape(shape));
        let (mut params, mut values) = (Vec::new(), Vec::new());
        let mut declare = |name: &str, kind, ty: Type| {
            params.push(ShaderParam { name: name.into(), span, kind, layer: None });
            values.push(b.param(ty));
        };
        for (&(name, readonly), element) in buffers.iter().zip([floats, floats, integer]) {
            declare(name, ShaderParamKind::Buffer { element, readonly }, Item::Buffer(element).into());
        }
        if self == Self::FindTaken {
            declare("number", ShaderParamKind::Value(integer), Type::I32);
        }

        let (thread, length) =
            (b.builtin(Builtin::GlobalId(Axis::X)), b.value(Op::BufferLength, &values[..1], Type::I32));
        let exists = b.compare(Compare::Less, thread, length);
        b.when(exists, |b| {
            for (leaf, found) in (0..).zip(element.leaves()).filter(|(_, leaf)| leaf.scalar.is_float()) {
                b.for_each_cell(found.cells(), |b, cell| {
                    let load = |b: &mut Builder, buffer: usize| {
                        b.value(
                            Op::BufferLoad { leaf, in_range: false },
                            &[values[buffer], thread, cell],
                            found.scalar,
                        )
                    };
                    let first = load(b, 0);
                    let second = if self == Self::Seed { b.number_like(first, 1.0) } else { load(b, 1) };
                    if self != Self::FindTaken {
                        let sum = b.binary(Binary::Add, first, second);
                        b.emit(
                            Op::BufferStore { leaf, in_range: false },
                            &[values[0], thread, cell, sum],
                            &[],
                        );
                        return;
                    }
                    let was_there = b.compare_with(Compare::NotEqual, first, 0.0);
                    let is_gone = b.compare_with(Compare::Equal, second, 0.0);
                    let is_taken = b.binary(Binary::And, was_there, is_gone);
                    b.when(is_taken, |b| {
                        let (op, zero) =
                            (Op::Atomic { op: AtomicOp::Max, leaf: 0, in_range: false }, b.i32(0));
                        b.value(op, &[values[2], zero, zero, values[3]], Type::I32);
                    });
                });
            }
        });
        let function = module.functions.alloc(b.finish(Vec::new()));
        module.shaders.push(Shader {
            name: name.into(),
            function,
            workgroup_size: [THREADS, 1, 1],
            params,
            bundles: Vec::new(),
            is_differentiable: false,
            is_reverse: false,
            targets: None,
        });
        module
    }
}
