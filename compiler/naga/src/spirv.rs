//! Writes SPIR-V, and amends what naga has no way to say.

use crate::memory_model;
use crate::modes::{self, ExecutionModes};
use crate::stubs::{self, Stub};
use naga::back::spv::{Options, WriterFlags, ZeroInitializeWorkgroupMemoryMode};
use naga::valid::ModuleInfo;
use rspirv::binary::Assemble;
use rspirv::dr::{Module, Operand};
use rspirv::spirv::{Decoration, GlslStd450Op, LoopControl, Op, StorageClass};
use rustc_hash::FxHashSet;

pub(crate) fn write(
    module: &naga::Module,
    info: &ModuleInfo,
    stubs: &[Stub],
    keeps_loops: bool,
    modes: &ExecutionModes,
) -> Result<Vec<u32>, String> {
    let has_tiles =
        module.types.iter().any(|(_, ty)| matches!(ty.inner, naga::TypeInner::CooperativeMatrix { .. }));
    let is_cooperative = has_tiles || !stubs.is_empty();
    let options = Options {
        // Only 1.6 promises the full subgroups that tiles need.
        lang_version: if is_cooperative { (1, 6) } else { (1, 3) },
        flags: WriterFlags::DEBUG,
        zero_initialize_workgroup_memory: ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..Options::default()
    };
    let words =
        naga::back::spv::write_vec(module, info, &options, None).map_err(|error| error.to_string())?;
    let mut module = rspirv::dr::load_words(words).map_err(|error| error.to_string())?;
    amend(&mut module, keeps_loops);
    crate::tile::amend(&mut module);
    drop_needless_layouts(&mut module);
    if !stubs.is_empty() {
        module = stubs::splice(module, stubs);
    }
    if is_cooperative {
        module = memory_model::adopt(module);
    } else {
        memory_model::make_coherent(&mut module);
    }
    if modes.has_raw_access {
        module = crate::raw_access::adopt(module);
    }
    modes::forbid_regrouping(&mut module);
    Ok(modes::declare(module, modes).assemble())
}

/// naga gives every array and struct a layout, but only those in buffers may have one.
fn drop_needless_layouts(module: &mut Module) {
    let mut in_buffers = FxHashSet::default();
    for inst in module.types_global_values.iter().rev() {
        use StorageClass::{PushConstant, StorageBuffer, Uniform};
        let is_root =
            matches!(inst.operands[..], [Operand::StorageClass(StorageBuffer | Uniform | PushConstant), _]);
        if is_root || inst.result_id.is_some_and(|id| in_buffers.contains(&id)) {
            in_buffers.extend(inst.operands.iter().filter_map(Operand::id_ref_any));
        }
    }
    module.annotations.retain(|inst| {
        let layouts = [Decoration::ArrayStride, Decoration::Offset].map(Operand::Decoration);
        !inst.operands.iter().any(|operand| layouts.contains(operand))
            || in_buffers.contains(&inst.operands[0].unwrap_id_ref())
    });
}

fn amend(module: &mut Module, keeps_loops: bool) {
    let nulls = module.types_global_values.iter().filter(|inst| inst.class.opcode == Op::ConstantNull);
    let nulls: FxHashSet<u32> = nulls.filter_map(|inst| inst.result_id).collect();
    let blocks = module.functions.iter_mut().flat_map(|function| &mut function.blocks);
    for inst in blocks.flat_map(|block| &mut block.instructions) {
        match (inst.class.opcode, &mut inst.operands[..]) {
            // Nothing reads a variable before writing it, and zeroing a table of checkpoints is slow.
            (Op::Variable, [_, Operand::IdRef(initial)]) if nulls.contains(initial) => {
                inst.operands.truncate(1)
            }
            (Op::LoopMerge, [.., Operand::LoopControl(control)]) if keeps_loops => {
                *control = LoopControl::DONT_UNROLL
            }
            // These two leave the result open if an operand is NaN.
            (Op::ExtInst, [_, Operand::LiteralExtInstInteger(function), ..]) => {
                if *function == GlslStd450Op::FMin as u32 {
                    *function = GlslStd450Op::NMin as u32;
                } else if *function == GlslStd450Op::FMax as u32 {
                    *function = GlslStd450Op::NMax as u32;
                }
            }
            _ => {}
        }
    }
}
