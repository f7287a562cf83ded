//! Cooperative vectors, which naga lacks.
//!
//! naga is given a named array for each vector type, and a [stub](crate::stubs) for each operation.

use crate::stubs::{self, Operation, Stub};
use crate::writer::{Expr, Writer};
use dreamc_ir::{Binary, Inst, Scalar, Value, VectorOp};
use naga::{Expression, Handle, Span, Type};
use rspirv::dr::{Builder, Instruction, Operand};
use rspirv::spirv::{Capability, GlslStd450Op, Op};
use rustc_hash::FxHashSet;

/// No identifier of the user's starts with an underscore.
const TYPE_NAME: &str = "_cooperative_vector";

const FLOAT16: u32 = 0;
const INFERENCING_OPTIMAL: u32 = 2;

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
            VectorOp::Lanewise(_) | VectorOp::Product { .. } => {}
        }
        let stub = Stub {
            operation: Operation::Vector { op, lanes },
            buffer,
            operands: operands.iter().map(|&operand| self.type_of(operand)).collect(),
            result: inst.results.first().map(|&result| self.type_of(result)),
        };
        self.call_stub(stub, arguments)
            .into_iter()
            .for_each(|result| self.define(inst.results[0], result, &[]));
    }
}

/// Turns the named arrays, if there are any, into the extension's types.
pub(crate) fn declare_types(builder: &mut Builder) {
    let (module, name) = (builder.module_mut(), Operand::LiteralString(TYPE_NAME.into()));
    let named = module.debug_names.iter().filter(|inst| inst.operands.last() == Some(&name));
    let types: FxHashSet<u32> = named.map(|inst| inst.operands[0].unwrap_id_ref()).collect();
    if types.is_empty() {
        return;
    }
    for inst in &mut module.types_global_values {
        if inst.result_id.is_some_and(|id| types.contains(&id)) {
            *inst = Instruction::new(Op::TypeVectorIdEXT, None, inst.result_id, inst.operands.clone());
        }
    }
    stubs::forget(module, &types);
    builder.capability(Capability::CooperativeVectorNV);
    builder.extension("SPV_NV_cooperative_vector");
}

/// The extension's instruction for `call`. `array` points to its buffer's array.
pub(crate) fn instruction(
    builder: &mut Builder,
    op: VectorOp,
    lanes: [u32; 2],
    call: &Instruction,
    array: Option<Operand>,
) -> Instruction {
    let given = call.operands[1..].iter().cloned();
    let (op, operands) = match op {
        VectorOp::Lanewise(op @ (Binary::Min | Binary::Max)) => {
            let number = if op == Binary::Min { GlslStd450Op::NMin } else { GlslStd450Op::NMax };
            let set = builder.module_ref().ext_inst_imports[0].result_id.expect("naga imports GLSL.std.450");
            let named = [Operand::IdRef(set), Operand::LiteralExtInstInteger(number as u32)];
            (Op::ExtInst, named.into_iter().chain(given).collect())
        }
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
                lanes[1],
                lanes[0],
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
