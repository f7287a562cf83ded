//! A function that is ready to be differentiated, with what both modes need to know about it.

use crate::activity::{Flow, ValueSet};
use crate::check::{Losses, for_each_differentiated};
use crate::shaders::Threads;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Builder, Function, Inst, Module, Op, Value, walk};
use dreamc_passes::Places;

pub(crate) struct Subject<'a> {
    pub module: &'a Module,
    pub places: Places,
    /// What depends on an input, and reaches an output.
    pub active: ValueSet,
    /// The conditions that printing and assertions stand under.
    pub debugging: ValueSet,
    /// Whether it does something, other than printing, that no shader can.
    pub is_host_only: bool,
    /// The object that holds what its loops cannot compute twice.
    pub log: Option<Value>,
    pub in_shader: bool,
    /// If it is a whole shader that is being reversed.
    pub threads: Option<&'a Threads>,
}

impl<'a> Subject<'a> {
    pub(crate) fn new(
        module: &'a Module,
        function: &Function,
        inputs: impl IntoIterator<Item = Value>,
        outputs: impl IntoIterator<Item = Value>,
    ) -> Result<Self, Diagnostic> {
        Self::within(module, function, inputs, outputs, false)
    }

    /// A whole shader, which is `in_shader`, passes derivatives through memory and between threads.
    pub(crate) fn within(
        module: &'a Module,
        function: &Function,
        inputs: impl IntoIterator<Item = Value>,
        outputs: impl IntoIterator<Item = Value>,
        in_shader: bool,
    ) -> Result<Self, Diagnostic> {
        let places = Places::of(function, &function.body.insts);
        let flow = Flow::of(module, function, &places);
        let varied = flow.varied(inputs);
        let losses = Losses { module, function, places: &places, varied: &varied, in_shader };
        let (mut loss, mut is_host_only) = (None, false);
        for_each_differentiated(&function.body.insts, &mut |inst| {
            loss = loss.take().or_else(|| losses.when_inlined(inst));
            is_host_only |= matches!(inst.op, Op::Host(_) | Op::CallIndirect)
                || inst.op == Op::Store && !losses.is_own(inst.args[0]);
        });
        let mut active = flow.useful(outputs);
        let loss = loss.or_else(|| losses.through_encodings(&active).into_iter().next());
        active.retain(|value| varied.contains(value));
        let loss = loss.or_else(|| losses.through_buffer_arrays(&active));
        let mut debugging = ValueSet::default();
        walk(&function.body.insts, &mut |inst| {
            debugging.extend(inst.results.iter().filter(|_| inst.op == Op::Debugging))
        });
        loss.map_or(
            Ok(Self { module, places, active, debugging, is_host_only, log: None, in_shader, threads: None }),
            Err,
        )
    }

    /// Whether `inst`, or anything in it, uses or defines an active value.
    pub(crate) fn involves_active(&self, inst: &Inst) -> bool {
        let mut found = false;
        inst.for_each_use(&mut |value| found |= self.is_active(value));
        inst.for_each_definition(&mut |value| found |= self.is_active(value));
        found
    }

    pub(crate) fn is_active(&self, value: Value) -> bool {
        self.active.contains(&value)
    }
}

/// A new local of the same type as `place`.
pub(crate) fn local_like(builder: &mut Builder, place: Value) -> Value {
    let ty = builder.place_type(place);
    builder.local(ty.item, ty.len)
}

/// The type of one leaf of a buffer's elements.
pub(crate) fn leaf_type(module: &Module, function: &Function, buffer: Value, leaf: u32) -> dreamc_ir::Scalar {
    let shape = function.ty(buffer).as_buffer().expect("a buffer");
    module.shape(shape).leaves()[leaf as usize].scalar
}
