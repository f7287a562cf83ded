//! What a Vulkan driver must be told, if it is to compute what a shader says.

use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, Decoration, ExecutionMode, Op};

/// The execution modes that a device allows. The default is none, which suits every device.
#[derive(Clone, Debug, Default)]
pub struct ExecutionModes {
    /// The widths of the floats whose infinities, NaN and signs of zero can be respected.
    pub keeps_nan: Vec<u32>,
    /// Whether F16s can be rounded to nearest, with ties to even. Some GPUs would otherwise truncate.
    pub rounds_halves: bool,
    pub keeps_subnormal_halves: bool,
    /// Whether threads that part can be made to meet again where their paths do.
    pub reconverges: bool,
    /// Whether an access to a buffer can do without the driver's bounds check, by `SPV_NV_raw_access_chains`.
    pub has_raw_access: bool,
}

pub(crate) fn declare(module: Module, modes: &ExecutionModes) -> Module {
    let entry_point = module.entry_points[0].operands[1].unwrap_id_ref();
    // A mode may cost time even where it has nothing to act on.
    let uses = |capability| {
        module.capabilities.iter().any(|inst| inst.operands == [Operand::Capability(capability)])
    };
    let (has_halves, has_subgroups) = (uses(Capability::Float16), uses(Capability::GroupNonUniform));
    let mut builder = Builder::new_from_module(module);
    let halves = |wanted: bool| Vec::from_iter((wanted && has_halves).then_some(16));
    let controls = [
        (
            modes.keeps_nan.clone(),
            Capability::SignedZeroInfNanPreserve,
            ExecutionMode::SignedZeroInfNanPreserve,
        ),
        (halves(modes.rounds_halves), Capability::RoundingModeRTE, ExecutionMode::RoundingModeRTE),
        (halves(modes.keeps_subnormal_halves), Capability::DenormPreserve, ExecutionMode::DenormPreserve),
    ];
    let controls: Vec<_> = controls.into_iter().filter(|(widths, ..)| !widths.is_empty()).collect();
    if !controls.is_empty() {
        builder.extension("SPV_KHR_float_controls");
    }
    for (widths, capability, mode) in controls {
        builder.capability(capability);
        widths.iter().for_each(|&width| builder.execution_mode(entry_point, mode, [width]));
    }
    if modes.reconverges && has_subgroups {
        builder.extension("SPV_KHR_maximal_reconvergence");
        builder.execution_mode(entry_point, ExecutionMode::MaximallyReconvergesKHR, []);
    }
    builder.module()
}

/// The plan has fused what may be fused. Anything more that a driver did would change results.
pub(crate) fn forbid_regrouping(module: &mut Module) {
    let arithmetic = [Op::FAdd, Op::FSub, Op::FMul, Op::FDiv];
    let floats: Vec<u32> = module
        .types_global_values
        .iter()
        .filter(|inst| inst.class.opcode == Op::TypeFloat)
        .filter_map(|inst| inst.result_id)
        .collect();
    for inst in module.functions.iter().flat_map(|function| function.all_inst_iter()) {
        let is_function =
            inst.class.opcode == Op::ExtInst && inst.result_type.is_some_and(|ty| floats.contains(&ty));
        if let Some(id) = inst.result_id.filter(|_| is_function || arithmetic.contains(&inst.class.opcode)) {
            let operands = vec![Operand::IdRef(id), Operand::Decoration(Decoration::NoContraction)];
            module.annotations.push(Instruction::new(Op::Decorate, None, None, operands));
        }
    }
}
