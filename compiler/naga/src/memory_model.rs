//! Makes barriers order the accesses that they should. In either of SPIR-V's memory models they order only
//! those that ask for it, and naga never asks.

use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, Decoration, MemoryAccess, MemoryModel, MemorySemantics, Op, StorageClass};
use rustc_hash::FxHashMap;

/// The semantics of each barrier, by the constant that holds them.
fn barrier_semantics(module: &Module) -> FxHashMap<u32, MemorySemantics> {
    let named = module.all_inst_iter().filter_map(semantics_of);
    let mut semantics: FxHashMap<_, _> = named.map(|id| (id, MemorySemantics::empty())).collect();
    for constant in &module.types_global_values {
        if let Some(found) = constant.result_id.and_then(|id| semantics.get_mut(&id)) {
            *found = MemorySemantics::from_bits_retain(constant.operands[0].unwrap_literal_bit32());
        }
    }
    semantics
}

fn semantics_of(inst: &Instruction) -> Option<u32> {
    let is_barrier = matches!(inst.class.opcode, Op::ControlBarrier | Op::MemoryBarrier);
    inst.operands.last().filter(|_| is_barrier)?.id_ref_any()
}

fn orders_buffers(semantics: &FxHashMap<u32, MemorySemantics>) -> bool {
    semantics.values().any(|semantics| semantics.contains(MemorySemantics::UNIFORM_MEMORY))
}

/// For the GLSL450 model, in which a whole buffer asks.
pub(crate) fn make_coherent(module: &mut Module) {
    if !orders_buffers(&barrier_semantics(module)) {
        return;
    }
    let decorated = |id: u32, decoration: Decoration| {
        Instruction::new(Op::Decorate, None, None, vec![Operand::IdRef(id), Operand::Decoration(decoration)])
    };
    let buffers = module.types_global_values.iter().filter(|inst| {
        inst.class.opcode == Op::Variable
            && inst.operands[0] == Operand::StorageClass(StorageClass::StorageBuffer)
    });
    for id in buffers.filter_map(|inst| inst.result_id) {
        if !module.annotations.contains(&decorated(id, Decoration::NonWritable)) {
            module.annotations.push(decorated(id, Decoration::Coherent));
        }
    }
}

/// For Vulkan's model, which cooperative types need, and in which each access asks.
pub(crate) fn adopt(mut module: Module) -> Module {
    let semantics = barrier_semantics(&module);
    let orders_buffers = orders_buffers(&semantics);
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
        if let Some(semantics) = semantics_of(inst).map(|id| semantics[&id]) {
            let both = semantics | MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
            let word = builder.type_int(32, 0);
            inst.operands.pop();
            // naga orders buffers for the whole device, for which NVIDIA's GPUs empty their caches.
            if inst.class.opcode == Op::ControlBarrier {
                inst.operands[1] = inst.operands[0].clone();
            }
            inst.operands.push(Operand::IdMemorySemantics(builder.constant_bit32(word, both.bits())));
        }
        let accesses = [Op::Load, Op::Store, Op::CooperativeMatrixLoadKHR, Op::CooperativeMatrixStoreKHR];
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
