//! Shows a browser that every thread of a workgroup reaches each barrier.
//!
//! WGSL's rules prove less than ours. Where they would doubt a condition around a barrier, it goes through
//! `workgroupUniformLoad`. The threads all had the same value, so nothing else changes.

use crate::writer::{Expr, Writer};
use dreamc_ir::{Builtin, Inst, Op, Scalar, Target, Value, any_inst, walk};
use dreamc_passes::Uniformity;
use dreamc_plan::{Pass, Plan};
use naga::{AddressSpace, BinaryOperator, Block, Expression, Literal, Statement};

pub(crate) struct Agreement {
    provable: Uniformity,
    /// An I32 in workgroup memory, once one is needed.
    shared: Option<Expr>,
}

fn has_barrier(insts: &[Inst]) -> bool {
    any_inst(insts, |inst| matches!(inst.op, Op::Barrier(_)))
}

impl Agreement {
    pub fn for_browsers(plan: &Plan, pass: &Pass) -> Option<Self> {
        let body = &pass.function.body;
        (plan.target == Some(Target::WebGpu) && has_barrier(&body.insts)).then(|| {
            let buffers = pass.bindings.iter().filter(|binding| !binding.readonly);
            let mut writable: Vec<Value> = buffers.map(|binding| body.params[binding.input]).collect();
            walk(&body.insts, &mut |inst| {
                writable.extend(matches!(inst.op, Op::WorkgroupArray { .. }).then(|| inst.results[0]));
            });
            Self { provable: Uniformity::in_wgsl(&pass.function, writable.into_iter()), shared: None }
        })
    }
}

impl Writer<'_> {
    /// `value`, which decides whether or how often the regions of `inst` run.
    pub fn decision(&mut self, inst: &Inst, value: Value) -> Expr {
        let own = self.value(value);
        let is_doubted = |agreement: &mut Agreement| {
            !agreement.provable.is_uniform(value) && has_barrier(std::slice::from_ref(inst))
        };
        let Some(mut agreement) = self.agreement.take_if(is_doubted) else { return own };
        let (ty, is_flag) = (self.types().scalar(Scalar::I32), self.scalar(value) == Scalar::Bool);
        let pointer =
            *agreement.shared.get_or_insert_with(|| self.global("agreed", AddressSpace::WorkGroup, None, ty));
        self.agreement = Some(agreement);

        let number = if is_flag { self.convert(own, Scalar::I32) } else { own };
        let (index, zero) = (self.builtin(Builtin::LocalIndex), self.literal(Literal::I32(0)));
        let condition = self.binary(BinaryOperator::Equal, index, zero);
        let accept = Block::from_vec(vec![Statement::Store { pointer, value: number }]);
        self.push(Statement::If { condition, accept, reject: Block::new() });
        let result = self.append(Expression::WorkGroupUniformLoadResult { ty });
        self.push(Statement::WorkGroupUniformLoad { pointer, result });
        if is_flag { self.binary(BinaryOperator::NotEqual, result, zero) } else { result }
    }
}
