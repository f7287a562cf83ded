//! Cooperative vectors, which naga lacks.
//!
//! naga is given a named array for each vector type, and a call to a stub for each operation. In the
//! SPIR-V that it writes, [`splice`] turns those into the types and instructions of the extension.

use crate::writer::{Expr, Writer};
use dreamc_ir::{Binary, Inst, Scalar, Value, VectorOp};
use naga::{Expression, Handle, Span, Statement, Type};
use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::{Capability, GlslStd450Op, Op};
use rustc_hash::{FxHashMap, FxHashSet};

/// No identifier of the user's starts with an underscore.
const TYPE_NAME: &str = "_cooperative_vector";
const STUB_NAME: &str = "_cooperative_operation_";

const FLOAT16: u32 = 0;
const INFERENCING_OPTIMAL: u32 = 2;

/// What a call to one stub stands for.
pub(crate) struct Stub {
    op: VectorOp,
    /// Of the last operand and of the result.
    lanes: [u32; 2],
}

impl Writer<'_> {
    pub fn vector_type(&mut self, lanes: u32) -> Handle<Type> {
        let mut types = self.types();
        let element = types.scalar(Scalar::F16);
        let size = naga::ArraySize::Constant(lanes.try_into().expect("a vector has a lane"));
        let inner = naga::TypeInner::Array { base: element, size, stride: 2 };
        types.arena.insert(Type { name: Some(TYPE_NAME.into()), inner }, Span::UNDEFINED)
    }

    fn lanes(&self, value: Option<&Value>) -> u32 {
        value.and_then(|&value| self.source.ty(value).as_tile()).map_or(0, |vector| vector.cells())
    }

    pub fn vector_operation(&mut self, op: VectorOp, inst: &Inst) {
        let buffer = inst.args.first().copied().filter(|&first| self.source.ty(first).as_buffer().is_some());
        let operands = &inst.args[usize::from(buffer.is_some())..];
        let arguments: Vec<Expr> = operands.iter().map(|&operand| self.value(operand)).collect();
        let lanes = [self.lanes(inst.args.last()), self.lanes(inst.results.first())];
        match op {
            VectorOp::Pack => {
                let ty = self.vector_type(lanes[1]);
                let vector = self.emit(Expression::Compose { ty, components: arguments });
                return self.define(inst.results[0], vector, &[]);
            }
            VectorOp::Unpack => {
                for (index, &lane) in (0..).zip(&inst.results) {
                    let scalar = self.emit(Expression::AccessIndex { base: arguments[0], index });
                    self.define(lane, scalar, &[]);
                }
                return;
            }
            VectorOp::Store => self.loaded_vectors.clear(),
            _ => {}
        }
        let function = self.stub(operands, buffer, lanes[1]);
        self.stubs.push(Stub { op, lanes });
        let result = inst.results.first().map(|_| self.append(Expression::CallResult(function)));
        self.push(Statement::Call { function, arguments, result });
        result.into_iter().for_each(|result| self.define(inst.results[0], result, &[]));
    }

    /// A function with the operation's signature, whose first instruction finds the buffer's array.
    fn stub(
        &mut self,
        operands: &[Value],
        buffer: Option<Value>,
        result_lanes: u32,
    ) -> Handle<naga::Function> {
        let mut stub =
            naga::Function { name: Some(format!("{STUB_NAME}{}", self.stubs.len())), ..Default::default() };
        for &operand in operands {
            let ty = self.type_of(operand);
            stub.arguments.push(naga::FunctionArgument { name: None, ty, binding: None });
        }
        if let Some(buffer) = buffer {
            let global = self.function.expressions[self.buffers[&buffer].base].clone();
            let base = stub.expressions.append(global, Span::UNDEFINED);
            let pointer =
                stub.expressions.append(Expression::AccessIndex { base, index: 0 }, Span::UNDEFINED);
            let first = stub.expressions.append(Expression::Load { pointer }, Span::UNDEFINED);
            stub.body.push(Statement::Emit(naga::Range::new_from_bounds(pointer, first)), Span::UNDEFINED);
        }
        let ty = (result_lanes > 0).then(|| self.vector_type(result_lanes));
        stub.result = ty.map(|ty| naga::FunctionResult { ty, binding: None });
        let value = ty.map(|ty| stub.expressions.append(Expression::ZeroValue(ty), Span::UNDEFINED));
        stub.body.push(Statement::Return { value }, Span::UNDEFINED);
        self.module.functions.append(stub, Span::UNDEFINED)
    }
}

pub(crate) fn splice(mut module: Module, stubs: &[Stub]) -> Module {
    let (mut types, mut stub_ids) = (FxHashSet::default(), FxHashMap::default());
    for inst in &module.debug_names {
        let [Operand::IdRef(id), Operand::LiteralString(name)] = &inst.operands[..] else { continue };
        if name == TYPE_NAME {
            types.insert(*id);
        } else if let Some(number) =
            name.strip_prefix(STUB_NAME).and_then(|number| number.parse::<usize>().ok())
        {
            stub_ids.insert(*id, &stubs[number]);
        }
    }
    for inst in &mut module.types_global_values {
        if inst.result_id.is_some_and(|id| types.contains(&id)) {
            *inst = Instruction::new(Op::TypeVectorIdEXT, None, inst.result_id, inst.operands.clone());
        }
    }
    let is_stub =
        |function: &mut rspirv::dr::Function| function.def_id().is_some_and(|id| stub_ids.contains_key(&id));
    let removed: Vec<_> = module.functions.extract_if(.., is_stub).collect();
    let gone: FxHashSet<u32> = removed
        .iter()
        .flat_map(|function| function.all_inst_iter())
        .filter_map(|inst| inst.result_id)
        .collect();
    let is_kept = |inst: &Instruction| !matches!(inst.operands[0], Operand::IdRef(id) if gone.contains(&id) || types.contains(&id));
    module.debug_names.retain(is_kept);
    module.annotations.retain(is_kept);
    let arrays: FxHashMap<_, _> = removed
        .iter()
        .filter_map(|function| {
            function.def_id().zip(function.all_inst_iter().find(|inst| inst.class.opcode == Op::AccessChain))
        })
        .collect();

    let mut functions = std::mem::take(&mut module.functions);
    let mut builder = Builder::new_from_module(module);
    builder.capability(Capability::CooperativeVectorNV);
    builder.extension("SPV_NV_cooperative_vector");
    for block in functions.iter_mut().flat_map(|function| &mut function.blocks) {
        for inst in std::mem::take(&mut block.instructions) {
            let callee = (inst.class.opcode == Op::FunctionCall).then(|| inst.operands[0].unwrap_id_ref());
            let Some((callee, stub)) = callee.and_then(|callee| Some((callee, stub_ids.get(&callee)?)))
            else {
                block.instructions.push(inst);
                continue;
            };
            let array = arrays.get(&callee).map(|&chain| {
                let id = builder.id();
                block.instructions.push(Instruction { result_id: Some(id), ..chain.clone() });
                Operand::IdRef(id)
            });
            block.instructions.push(instruction(&mut builder, stub, &inst, array));
        }
    }
    Module { functions, ..builder.module() }
}

/// The extension's instruction for `call`. `array` points to its buffer's array.
fn instruction(
    builder: &mut Builder,
    stub: &Stub,
    call: &Instruction,
    array: Option<Operand>,
) -> Instruction {
    let given = call.operands[1..].iter().cloned();
    let extended = |function: GlslStd450Op| {
        let set = builder.module_ref().ext_inst_imports[0].result_id.expect("naga imports GLSL.std.450");
        let named = [Operand::IdRef(set), Operand::LiteralExtInstInteger(function as u32)];
        (Op::ExtInst, named.into_iter().chain(given.clone()).collect())
    };
    let (op, operands) = match stub.op {
        VectorOp::Load => (Op::CooperativeVectorLoadNV, array.into_iter().chain(given).collect()),
        VectorOp::Store => {
            return Instruction::new(
                Op::CooperativeVectorStoreNV,
                None,
                None,
                array.into_iter().chain(given).collect(),
            );
        }
        VectorOp::Tanh => extended(GlslStd450Op::Tanh),
        VectorOp::Lanewise(Binary::Min) => extended(GlslStd450Op::NMin),
        VectorOp::Lanewise(Binary::Max) => extended(GlslStd450Op::NMax),
        VectorOp::Lanewise(Binary::Add) => (Op::FAdd, given.collect()),
        VectorOp::Lanewise(Binary::Subtract) => (Op::FSub, given.collect()),
        VectorOp::Lanewise(_) => (Op::FMul, given.collect()),
        VectorOp::Product { matrix_offset, bias_offset } => {
            let (word, boolean) = (builder.type_int(32, 0), builder.type_bool());
            let untransposed = Operand::IdRef(builder.constant_false(boolean));
            let [half, no_stride, biases, matrix, outputs, inputs, layout] = [
                FLOAT16,
                0,
                bias_offset.unwrap_or(0),
                matrix_offset,
                stub.lanes[1],
                stub.lanes[0],
                INFERENCING_OPTIMAL,
            ]
            .map(|number| Operand::IdRef(builder.constant_bit32(word, number)));
            let array = array.expect("a product has a buffer");
            let mut operands =
                vec![call.operands[1].clone(), half.clone(), array.clone(), matrix, half.clone()];
            if bias_offset.is_some() {
                operands.extend([array, biases, half]);
            }
            operands.extend([outputs, inputs, layout, untransposed, no_stride]);
            (
                if bias_offset.is_some() {
                    Op::CooperativeVectorMatrixMulAddNV
                } else {
                    Op::CooperativeVectorMatrixMulNV
                },
                operands,
            )
        }
        VectorOp::Pack | VectorOp::Unpack => unreachable!("naga writes these itself"),
    };
    Instruction::new(op, call.result_type, call.result_id, operands)
}
