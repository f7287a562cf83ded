//! Which inputs' numbers an operation needs, and so which of them its caller must keep.

use crate::batch::Reach;
use crate::kernel::Argument;
use crate::ports::At;
use crate::{Error, Kind, Operation, Port, Role};
use dreamc_ir::{Function, Op, any_inst};
use dreamc_plan::{Access, BufferUse};

impl Operation {
    /// For each input: whether it reads the numbers. For a backward pass, that is what its caller must keep. An input that is not
    /// read needs only the right shape. One that is written counts as read, since the result keeps the rest of it.
    pub fn reads(&self) -> Result<Vec<bool>, Error> {
        self.inputs_where(|_, _| true)
    }

    /// For each input: whether it is a buffer that the shader stores or adds to, and cannot tell what it held.
    pub fn blind_writes(&self) -> Result<Vec<bool>, Error> {
        let loaded = self.inputs_where(|function, usage| {
            let buffer = function.body.params[usage.parameter];
            usage.access != Access::Add
                && any_inst(&function.body.insts, |inst| {
                    inst.args.contains(&buffer)
                        && !matches!(inst.op, Op::BufferStore { .. } | Op::BufferLength)
                })
        })?;
        let ports = self.inputs.iter().zip(loaded);
        Ok(ports.map(|(port, is_loaded)| port.kind == Kind::Written && !is_loaded).collect())
    }

    /// The seeds, and the inputs whose elements are touched in a way that `counts`.
    fn inputs_where(&self, counts: impl Fn(&Function, &BufferUse) -> bool) -> Result<Vec<bool>, Error> {
        if self.source.routine.is_some() {
            return Ok(vec![true; self.inputs.len()]);
        }
        let reach = |port: &Port| if self.is_mapped(port) { Reach::Dense } else { Reach::Same };
        let kernel = self.kernel(
            self.variant(self.inputs.iter().map(reach).collect(), self.outputs.iter().map(reach).collect()),
        );
        let kernel = kernel.get().expect("it has been compiled").as_ref().map_err(Clone::clone)?;
        let mut found: Vec<bool> =
            self.inputs.iter().map(|port| matches!(port.role, Role::SeedOfOutput(_))).collect();
        for (pass, shader) in kernel.passes.iter().zip(&kernel.module.shaders) {
            let function = &kernel.module.functions[shader.function];
            let touched = pass.contract.buffers.iter().filter(|usage| usage.access != Access::Length);
            for usage in touched.filter(|usage| counts(function, usage)) {
                match &pass.arguments[usage.parameter] {
                    Argument::Elements(_, fields) if let At::Input(input) = fields[0].port => {
                        found[input] = true
                    }
                    Argument::Packed { ports, .. } => ports.iter().for_each(|&input| found[input] = true),
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}
