//! Cooperative types need Vulkan's memory model, in which a barrier orders only those accesses that
//! ask for it. naga switches to the model but never asks.

use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, MemoryAccess, MemoryModel, MemorySemantics, Op, StorageClass};
use rustc_hash::FxHashMap;

pub(crate) fn adopt(mut module: Module) -> Module {
    let mut functions = std::mem::take(&mut module.functions);
    let globals = |op: Op| module.types_global_values.iter().filter(move |inst| inst.class.opcode == op);
    let mut classes: FxHashMap<u32, StorageClass> = globals(Op::TypePointer)
        .filter_map(|inst| Some((inst.result_id?, inst.operands[0].unwrap_storage_class())))
        .collect();
    for inst in module
        .types_global_values
        .iter()
        .chain(functions.iter().flat_map(|function| function.all_inst_iter()))
    {
        let class = inst.result_type.and_then(|ty| classes.get(&ty).copied());
        classes.extend(inst.result_id.zip(class));
    }
    let words: FxHashMap<u32, u32> = globals(Op::Constant)
        .filter_map(|inst| match inst.operands[..] {
            [Operand::LiteralBit32(bits)] => Some((inst.result_id?, bits)),
            _ => None,
        })
        .collect();
    let semantics = |inst: &Instruction| match (inst.class.opcode, inst.operands.last()) {
        (Op::ControlBarrier | Op::MemoryBarrier, Some(Operand::IdMemorySemantics(id))) => {
            Some(MemorySemantics::from_bits_retain(words[id]))
        }
        _ => None,
    };
    let orders_buffers = functions
        .iter()
        .flat_map(|function| function.all_inst_iter())
        .filter_map(semantics)
        .any(|semantics| semantics.contains(MemorySemantics::UNIFORM_MEMORY));

    module
        .memory_model
        .iter_mut()
        .for_each(|model| model.operands[1] = Operand::MemoryModel(MemoryModel::Vulkan));
    let mut builder = Builder::new_from_module(module);
    for capability in [Capability::VulkanMemoryModel, Capability::VulkanMemoryModelDeviceScope] {
        if !builder
            .module_ref()
            .capabilities
            .iter()
            .any(|inst| inst.operands == [Operand::Capability(capability)])
        {
            builder.capability(capability);
        }
    }
    let blocks = functions.iter_mut().flat_map(|function| &mut function.blocks);
    for inst in blocks.flat_map(|block| &mut block.instructions) {
        if let Some(semantics) = semantics(inst) {
            let both = semantics | MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
            let word = builder.type_int(32, 0);
            inst.operands.pop();
            inst.operands.push(Operand::IdMemorySemantics(builder.constant_bit32(word, both.bits())));
        }
        let accesses = [
            Op::Load,
            Op::Store,
            Op::CooperativeMatrixLoadKHR,
            Op::CooperativeMatrixStoreKHR,
            Op::CooperativeVectorLoadNV,
            Op::CooperativeVectorStoreNV,
        ];
        let class = accesses
            .contains(&inst.class.opcode)
            .then(|| classes.get(&inst.operands[0].unwrap_id_ref()))
            .flatten();
        if class == Some(&StorageClass::Workgroup)
            || class == Some(&StorageClass::StorageBuffer) && orders_buffers
        {
            share(inst);
        }
    }
    Module { functions, ..builder.module() }
}

fn share(access: &mut Instruction) {
    for operand in &mut access.operands {
        if let Operand::MemoryAccess(flags) = operand {
            return flags.insert(MemoryAccess::NON_PRIVATE_POINTER);
        }
    }
    access.operands.push(Operand::MemoryAccess(MemoryAccess::NON_PRIVATE_POINTER));
}
