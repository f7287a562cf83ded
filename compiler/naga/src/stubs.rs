//! Instructions that naga lacks. It is given a call to an empty function, a *stub*, for each. In the SPIR-V
//! that it writes, [`splice`] puts the instruction in place of the call.

use crate::vectors;
use crate::writer::{Expr, Writer};
use dreamc_ir::{Value, VectorOp};
use naga::{Expression, Handle, Span, Statement, Type};
use rspirv::dr::{Builder, Instruction, Module, Operand};
use rspirv::spirv::Op;
use rustc_hash::{FxHashMap, FxHashSet};

/// No identifier of the user's starts with an underscore.
const STUB_NAME: &str = "_cooperative_operation_";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    /// `lanes` are those of the last operand and of the result.
    Vector { op: VectorOp, lanes: [u32; 2] },
    /// `(scalar, tile) -> tile`: replaces one of this thread's cells.
    InsertCell(u32),
    /// `(tile) -> scalar`.
    ExtractCell(u32),
}

#[derive(PartialEq)]
pub(crate) struct Stub {
    pub operation: Operation,
    pub buffer: Option<Value>,
    pub operands: Vec<Handle<Type>>,
    pub result: Option<Handle<Type>>,
}

impl Writer<'_> {
    pub fn call_stub(&mut self, stub: Stub, arguments: Vec<Expr>) -> Option<Expr> {
        let known = self.module.functions.iter().zip(&self.stubs).find(|(_, known)| **known == stub);
        let has_result = stub.result.is_some();
        let function = known.map(|((function, _), _)| function).unwrap_or_else(|| self.declare_stub(stub));
        let result = has_result.then(|| self.append(Expression::CallResult(function)));
        self.push(Statement::Call { function, arguments, result });
        result
    }

    /// A function with the operation's signature, whose first instruction finds the buffer's array.
    fn declare_stub(&mut self, stub: Stub) -> Handle<naga::Function> {
        let arguments =
            stub.operands.iter().map(|&ty| naga::FunctionArgument { name: None, ty, binding: None });
        let mut function = naga::Function {
            name: Some(format!("{STUB_NAME}{}", self.stubs.len())),
            arguments: arguments.collect(),
            result: stub.result.map(|ty| naga::FunctionResult { ty, binding: None }),
            ..Default::default()
        };
        let mut append = |expression| function.expressions.append(expression, Span::UNDEFINED);
        if let Some(buffer) = stub.buffer {
            let base = append(self.function.expressions[self.buffers[&buffer].base].clone());
            let pointer = append(Expression::AccessIndex { base, index: 0 });
            let first = append(Expression::Load { pointer });
            function
                .body
                .push(Statement::Emit(naga::Range::new_from_bounds(pointer, first)), Span::UNDEFINED);
        }
        let value = stub.result.map(|ty| append(Expression::ZeroValue(ty)));
        function.body.push(Statement::Return { value }, Span::UNDEFINED);
        self.stubs.push(stub);
        self.module.functions.append(function, Span::UNDEFINED)
    }
}

pub(crate) fn splice(mut module: Module, stubs: &[Stub]) -> Module {
    let named = module.debug_names.iter().filter_map(|inst| {
        let [Operand::IdRef(id), Operand::LiteralString(name)] = &inst.operands[..] else { return None };
        Some((*id, &stubs[name.strip_prefix(STUB_NAME)?.parse::<usize>().ok()?]))
    });
    let stub_ids: FxHashMap<u32, &Stub> = named.collect();
    let is_stub =
        |function: &mut rspirv::dr::Function| function.def_id().is_some_and(|id| stub_ids.contains_key(&id));
    let removed: Vec<_> = module.functions.extract_if(.., is_stub).collect();
    let gone: FxHashSet<u32> = removed
        .iter()
        .flat_map(|function| function.all_inst_iter())
        .filter_map(|inst| inst.result_id)
        .collect();
    forget(&mut module, &gone);
    let arrays: FxHashMap<_, _> = removed
        .iter()
        .filter_map(|function| {
            function.def_id().zip(function.all_inst_iter().find(|inst| inst.class.opcode == Op::AccessChain))
        })
        .collect();

    let mut functions = std::mem::take(&mut module.functions);
    let mut builder = Builder::new_from_module(module);
    vectors::declare_types(&mut builder);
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
            let on_cell = |op: Op, cell: u32| {
                let operands = [&inst.operands[1..], &[Operand::LiteralBit32(cell)]].concat();
                Instruction::new(op, inst.result_type, inst.result_id, operands)
            };
            block.instructions.push(match stub.operation {
                Operation::Vector { op, lanes } => {
                    vectors::instruction(&mut builder, op, lanes, &inst, array)
                }
                Operation::InsertCell(cell) => on_cell(Op::CompositeInsert, cell),
                Operation::ExtractCell(cell) => on_cell(Op::CompositeExtract, cell),
            });
        }
    }
    Module { functions, ..builder.module() }
}

/// Drops the names and decorations of `ids`.
pub(crate) fn forget(module: &mut Module, ids: &FxHashSet<u32>) {
    let is_kept = |inst: &Instruction| !matches!(inst.operands[0], Operand::IdRef(id) if ids.contains(&id));
    module.debug_names.retain(is_kept);
    module.annotations.retain(is_kept);
}
