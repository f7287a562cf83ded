//! Spares accesses to buffers the driver's own bounds checks, which would repeat the plan's.
//!
//! NVIDIA's driver spends five instructions on each, and a branch on each atomic one, unless the pointer comes
//! from `OpRawAccessChainNV`.

use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, Decoration, MemoryAccess, Op, StorageClass};
use rustc_hash::FxHashMap;

/// Every buffer starts at a multiple of this many bytes.
const BUFFER_ALIGNMENT: u32 = 16;

/// What a pointer into a buffer points to.
#[derive(Clone, Copy)]
enum Place {
    /// The buffer's block, whose only member is its array.
    Block,
    Array,
    /// So many bytes into the element with this index.
    Element {
        index: u32,
        stride: u32,
        offset: u32,
    },
}

#[derive(Clone, Copy)]
struct Pointer {
    buffer: u32,
    /// That of what it points to.
    ty: u32,
    place: Place,
}

struct Layouts<'a> {
    globals: FxHashMap<u32, &'a Instruction>,
    /// By a type and a member. An array's stride stands as its only one.
    bytes: FxHashMap<(u32, u32), u32>,
}

impl<'a> Layouts<'a> {
    fn of(module: &'a Module) -> Self {
        use Operand::{IdRef, LiteralBit32};
        let globals = module.types_global_values.iter().filter_map(|inst| Some((inst.result_id?, inst)));
        let bytes = module.annotations.iter().filter_map(|inst| match inst.operands[..] {
            [IdRef(ty), Operand::Decoration(Decoration::ArrayStride), LiteralBit32(bytes)] => {
                Some(((ty, 0), bytes))
            }
            [
                IdRef(ty),
                LiteralBit32(member),
                Operand::Decoration(Decoration::Offset),
                LiteralBit32(bytes),
            ] => Some(((ty, member), bytes)),
            _ => None,
        });
        Self { globals: globals.collect(), bytes: bytes.collect() }
    }

    fn buffers(&self) -> impl Iterator<Item = (u32, Pointer)> {
        self.globals.iter().filter_map(|(&buffer, inst)| {
            let is_buffer = inst.class.opcode == Op::Variable
                && inst.operands == [Operand::StorageClass(StorageClass::StorageBuffer)];
            let ty = self.globals[&inst.result_type.filter(|_| is_buffer)?].operands[1].unwrap_id_ref();
            Some((buffer, Pointer { buffer, ty, place: Place::Block }))
        })
    }

    /// `None` where the offset within the element is not a constant.
    fn step(&self, pointer: Pointer, index: u32) -> Option<Pointer> {
        let outer = self.globals[&pointer.ty];
        let known = self.globals.get(&index).filter(|inst| inst.class.opcode == Op::Constant);
        let known = known.map(|inst| inst.operands[0].unwrap_literal_bit32());
        let member = if outer.class.opcode == Op::TypeStruct { known? } else { 0 };
        let (ty, bytes) =
            (outer.operands[member as usize].id_ref_any()?, self.bytes.get(&(pointer.ty, member)).copied());
        let place = match (pointer.place, outer.class.opcode) {
            (Place::Block, _) => (self.globals[&ty].class.opcode == Op::TypeRuntimeArray && bytes == Some(0))
                .then_some(Place::Array)?,
            (Place::Array, _) => Place::Element { index, stride: bytes?, offset: 0 },
            (Place::Element { index, stride, offset }, kind) => {
                let further = match kind {
                    Op::TypeStruct => bytes?,
                    Op::TypeArray => known? * bytes?,
                    Op::TypeVector => known? * self.globals[&ty].operands[0].unwrap_literal_bit32() / 8,
                    _ => return None,
                };
                Place::Element { index, stride, offset: offset + further }
            }
        };
        Some(Pointer { ty, place, ..pointer })
    }

    fn is_plain(&self, ty: u32) -> bool {
        matches!(self.globals[&ty].class.opcode, Op::TypeInt | Op::TypeFloat | Op::TypeVector)
    }
}

/// The pointers to scalars and vectors that are only loaded from, stored to or added to.
fn plain_pointers(module: &Module) -> FxHashMap<u32, Pointer> {
    let (layouts, insts) =
        (Layouts::of(module), || module.functions.iter().flat_map(|function| function.all_inst_iter()));
    let mut pointers = FxHashMap::from_iter(layouts.buffers());
    for inst in insts().filter(|inst| inst.class.opcode == Op::AccessChain) {
        let mut ids = inst.operands.iter().map(Operand::unwrap_id_ref);
        let base = ids.next().and_then(|base| pointers.get(&base).copied());
        pointers.extend(
            inst.result_id.zip(base.and_then(|base| ids.try_fold(base, |it, index| layouts.step(it, index)))),
        );
    }
    for inst in insts() {
        let is_access = matches!(inst.class.opcode, Op::Load | Op::Store | Op::AtomicFAddEXT);
        inst.operands
            .iter()
            .skip(is_access.into())
            .filter_map(Operand::id_ref_any)
            .for_each(|id| _ = pointers.remove(&id));
    }
    pointers.retain(|_, pointer| layouts.is_plain(pointer.ty));
    pointers
}

pub(crate) fn adopt(mut module: Module) -> Module {
    let (pointers, mut functions) = (plain_pointers(&module), std::mem::take(&mut module.functions));
    // A raw pointer does not inherit these from its buffer.
    let qualities = Vec::from_iter(module.annotations.iter().filter_map(|inst| match inst.operands[..] {
        [
            Operand::IdRef(buffer),
            Operand::Decoration(it @ (Decoration::NonWritable | Decoration::Coherent)),
        ] => Some((buffer, it)),
        _ => None,
    }));
    let mut builder = Builder::new_from_module(module);
    builder.extension("SPV_NV_raw_access_chains");
    builder.capability(Capability::RawAccessChainsNV);
    let (word, mut constants) = (builder.type_int(32, 0), FxHashMap::default());
    let blocks = functions.iter_mut().flat_map(|function| &mut function.blocks);
    for inst in blocks.flat_map(|block| &mut block.instructions) {
        let is_access = matches!(inst.class.opcode, Op::Load | Op::Store);
        let Some(id) = (if is_access { inst.operands[0].id_ref_any() } else { inst.result_id }) else {
            continue;
        };
        let Some(&Pointer { buffer, place: Place::Element { index, stride, offset }, .. }) =
            pointers.get(&id)
        else {
            continue;
        };
        if is_access {
            let asked = inst.operands.pop_if(|last| matches!(last, Operand::MemoryAccess(_)));
            let asked = asked.map_or(MemoryAccess::NONE, |asked| asked.unwrap_memory_access());
            let alignment = 1 << (BUFFER_ALIGNMENT | stride | offset).trailing_zeros();
            inst.operands.extend([
                Operand::MemoryAccess(asked | MemoryAccess::ALIGNED),
                Operand::LiteralBit32(alignment),
            ]);
            continue;
        }
        let [stride, offset] = [stride, offset]
            .map(|it| *constants.entry(it).or_insert_with(|| builder.constant_bit32(word, it)));
        let operands = [buffer, stride, index, offset].map(Operand::IdRef).into();
        *inst = Instruction::new(Op::RawAccessChainNV, inst.result_type, Some(id), operands);
        qualities.iter().filter(|it| it.0 == buffer).for_each(|it| builder.decorate(id, it.1, []));
    }
    Module { functions, ..builder.module() }
}
