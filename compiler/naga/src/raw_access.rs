//! Spares accesses to buffers the driver's own bounds checks, which would repeat the plan's.
//!
//! NVIDIA's driver spends five instructions on each, and a branch on each atomic one, unless the pointer comes
//! from `OpRawAccessChainNV`.

use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

/// Every buffer starts at a multiple of this many bytes.
const BUFFER_ALIGNMENT: u32 = 16;

/// For each buffer whose elements are scalars or vectors, their stride.
fn strides(module: &Module) -> FxHashMap<u32, u32> {
    let globals: FxHashMap<u32, &Instruction> =
        module.types_global_values.iter().filter_map(|inst| Some((inst.result_id?, inst))).collect();
    let inner = |inst: &Instruction| globals.get(&inst.operands.last()?.id_ref_any()?).copied();
    let stride = |variable: &Instruction| {
        let array = inner(inner(globals[&variable.result_type?])?)?;
        let is_plain = array.class.opcode == Op::TypeRuntimeArray
            && matches!(inner(array)?.class.opcode, Op::TypeInt | Op::TypeFloat | Op::TypeVector);
        let wanted = [Operand::IdRef(array.result_id?), Operand::Decoration(Decoration::ArrayStride)];
        let found = module.annotations.iter().find(|inst| is_plain && inst.operands.starts_with(&wanted))?;
        Some((variable.result_id?, found.operands[2].unwrap_literal_bit32()))
    };
    let buffers = module.types_global_values.iter().filter(|inst| {
        inst.class.opcode == Op::Variable
            && inst.operands == [Operand::StorageClass(StorageClass::StorageBuffer)]
    });
    buffers.filter_map(stride).collect()
}

/// Changes each pointer to a whole element that is only loaded from, stored to or added to.
pub(crate) fn adopt(mut module: Module) -> Module {
    let (strides, mut functions) = (strides(&module), std::mem::take(&mut module.functions));
    let mut builder = Builder::new_from_module(module);
    builder.extension("SPV_NV_raw_access_chains");
    builder.capability(Capability::RawAccessChainsNV);
    let (word, mut constants) = (builder.type_int(32, 0), FxHashMap::default());
    let mut constant = |value: u32| {
        Operand::IdRef(*constants.entry(value).or_insert_with(|| builder.constant_bit32(word, value)))
    };
    let other_uses = functions.iter().flat_map(|function| function.all_inst_iter()).flat_map(|inst| {
        let is_access = matches!(inst.class.opcode, Op::Load | Op::Store | Op::AtomicFAddEXT);
        inst.operands.iter().skip(is_access.into()).filter_map(Operand::id_ref_any)
    });
    let other_uses: FxHashSet<u32> = other_uses.collect();
    // The buffer of each pointer to an array, and the alignment of each pointer that has been changed.
    let (mut arrays, mut alignments) = (FxHashMap::default(), FxHashMap::default());
    let blocks = functions.iter_mut().flat_map(|function| &mut function.blocks);
    for inst in blocks.flat_map(|block| &mut block.instructions) {
        let Some(pointer) = inst.operands.first().and_then(Operand::id_ref_any) else { continue };
        match (inst.class.opcode, inst.result_id) {
            (Op::AccessChain, Some(id)) => {
                let (buffer, depth) = arrays.get(&pointer).map_or((pointer, 0), |&buffer| (buffer, 1));
                let Some(&stride) = strides.get(&buffer) else { continue };
                match (depth, &inst.operands[1..]) {
                    (0, [_]) => _ = arrays.insert(id, buffer),
                    (0, [_, index]) | (1, [index]) if !other_uses.contains(&id) => {
                        let operands =
                            vec![Operand::IdRef(buffer), constant(stride), index.clone(), constant(0)];
                        *inst = Instruction::new(Op::RawAccessChainNV, inst.result_type, Some(id), operands);
                        alignments.insert(id, BUFFER_ALIGNMENT.min(1 << stride.trailing_zeros()));
                    }
                    _ => {}
                }
            }
            (Op::Load | Op::Store, _) => {
                let Some(&alignment) = alignments.get(&pointer) else { continue };
                let asked = inst.operands.pop_if(|last| matches!(last, Operand::MemoryAccess(_)));
                let asked = asked.map_or(MemoryAccess::NONE, |asked| asked.unwrap_memory_access());
                inst.operands.extend([
                    Operand::MemoryAccess(asked | MemoryAccess::ALIGNED),
                    Operand::LiteralBit32(alignment),
                ]);
            }
            _ => {}
        }
    }
    Module { functions, ..builder.module() }
}
