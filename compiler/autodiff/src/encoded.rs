//! Finds the floats that are made from the bits or the text of a float which carries a derivative.

use crate::activity::{ValueSet, closure};
use crate::check::{Losses, for_each_differentiated};
use crate::codes;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Inst, Op, Type, Value};

impl Losses<'_> {
    /// An error for each such float among the `useful` ones. Bits that are only compared, or used as an
    /// index, lose nothing: they choose, as a comparison of the float would.
    pub(crate) fn through_encodings(&self, useful: &ValueSet) -> Vec<Diagnostic> {
        let insts = &self.function.body.insts;
        let mut encodings = Vec::new();
        for_each_differentiated(insts, &mut |inst| {
            if matches!(inst.op, Op::Bitcast(_) | Op::PackHalves | Op::Host(_)) && self.takes_derivative(inst)
            {
                encodings.extend(self.targets(inst).filter(|&value| !self.function.ty(value).is_float()));
            }
        });
        if encodings.is_empty() {
            return Vec::new();
        }
        let mut edges = Vec::new();
        for_each_differentiated(insts, &mut |inst| self.add_edges(inst, &mut edges));
        let carries =
            |value: Value| !self.function.ty(value).is_float() && self.function.ty(value) != Type::BOOL;
        let encoded = closure(edges.into_iter().filter(|&(from, _)| carries(from)), encodings);

        let mut found = Vec::new();
        for_each_differentiated(insts, &mut |inst| {
            let is_lost = |value: &Value| {
                self.function.ty(*value).is_float() && encoded.contains(value) && useful.contains(value)
            };
            found.extend(inst.results.iter().any(is_lost).then(|| decoded(inst)));
        });
        found
    }

    /// The results of `inst`, and the memory that it may write.
    fn targets(&self, inst: &Inst) -> impl Iterator<Item = Value> {
        inst.results.iter().copied().chain(self.places.written_by(self.function, inst))
    }

    fn add_edges(&self, inst: &Inst, edges: &mut Vec<(Value, Value)>) {
        let sources = match inst.op {
            Op::Loop | Op::Repeat => {
                for (initial, param, next, result) in inst.carried() {
                    edges.extend([(initial, param), (next, param), (param, result)]);
                }
                return;
            }
            Op::If => {
                for region in &inst.regions {
                    edges.extend(region.yields.iter().copied().zip(inst.results.iter().copied()));
                }
                return;
            }
            Op::Field { .. } | Op::Element { .. } => {
                edges.push((inst.results[0], inst.args[0]));
                &inst.args[..1]
            }
            Op::Load | Op::Slice | Op::BufferLoad { .. } => &inst.args[..1],
            Op::Store => &inst.args[2..],
            Op::BufferStore { .. } | Op::Atomic { .. } => {
                edges.push((inst.args[inst.args.len() - 1], self.places.root(inst.args[0])));
                &inst.args[..1]
            }
            Op::Index { .. } => &[],
            _ => &inst.args[..],
        };
        for &source in sources {
            edges.extend(self.targets(inst).map(|target| (self.places.root(source), target)));
        }
    }
}

fn decoded(inst: &Inst) -> Diagnostic {
    Diagnostic::error(codes::NO_DERIVATIVE, "a derivative cannot pass through a number's bits or text")
        .label(inst.span, "this float is made from those of a value that carries a derivative")
        .help("to treat it as a constant, put it in `GpuDiff.detach(..)`; to keep a slope, give the function a `@custom_forward`")
}
