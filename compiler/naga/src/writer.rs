//! The state of one translation: the module, its entry point, and an expression for each value.

use crate::agreement::Agreement;
use crate::memory::{Buffer, Place};
use crate::stubs::Stub;
use crate::types::{Types, identifier, member, naga_scalar};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Builtin, Constant, Function, Scalar, Table, Value};
use dreamc_plan::{ArgumentSpace, ENTRY_POINT, Feature, Pass, Plan, Sampler};
use naga::{AddressSpace, Block, BuiltIn, Expression, Handle, Literal, Span, Statement};
use rustc_hash::FxHashMap;

pub(crate) type Expr = Handle<Expression>;

/// An expression is given a name once it is nested this deep, since parsers limit nesting.
const MOST_INLINE_DEPTH: u8 = 8;

pub(crate) struct Writer<'a> {
    pub plan: &'a Plan,
    pub pass: &'a Pass,
    pub source: &'a Function,
    pub module: naga::Module,
    pub function: naga::Function,
    /// The innermost open block.
    pub block: Block,
    /// Runs before the body.
    preamble: Block,
    values: FxHashMap<Value, Expr>,
    depths: FxHashMap<Value, u8>,
    builtins: FxHashMap<BuiltIn, Expr>,
    pub buffers: FxHashMap<Value, Buffer>,
    /// By its parameter, each with whether it has layers.
    pub images: FxHashMap<usize, (Expr, bool)>,
    pub samplers: FxHashMap<Sampler, Expr>,
    /// What each of the module's functions stands for.
    pub stubs: Vec<Stub>,
    pub places: FxHashMap<Value, Place>,
    tables: FxHashMap<Table, Expr>,
    /// By the result of the load that fetched each.
    pub loaded_vectors: FxHashMap<Value, Expr>,
    pub agreement: Option<Agreement>,
    pub splits_branches: bool,
    /// If set, the number of launched workgroups is read from a uniform with this binding.
    pub launch_binding: Option<usize>,
}

impl<'a> Writer<'a> {
    pub fn new(plan: &'a Plan, pass: &'a Pass) -> Self {
        Self {
            plan,
            pass,
            source: &pass.function,
            module: naga::Module::default(),
            function: naga::Function { name: Some(ENTRY_POINT.into()), ..naga::Function::default() },
            block: Block::new(),
            preamble: Block::new(),
            values: FxHashMap::default(),
            depths: FxHashMap::default(),
            builtins: FxHashMap::default(),
            buffers: FxHashMap::default(),
            images: FxHashMap::default(),
            samplers: FxHashMap::default(),
            stubs: Vec::new(),
            places: FxHashMap::default(),
            tables: FxHashMap::default(),
            loaded_vectors: FxHashMap::default(),
            agreement: Agreement::for_browsers(plan, pass),
            splits_branches: crate::control::splits_branches(plan, &pass.function),
            launch_binding: None,
        }
    }

    pub fn finish(mut self) -> Result<(naga::Module, Vec<Stub>), Diagnostic> {
        if self.plan.features.contains(&Feature::Float16) {
            // naga writes `enable f16` only if it finds the type here.
            self.types().scalar(Scalar::F16);
        }
        self.declare_buffers();
        self.declare_arguments();
        self.declare_images();
        self.insts(&self.source.body.insts)?;
        self.function.body = self.preamble;
        self.function.body.extend_block(self.block);
        self.function.body.push(Statement::Return { value: None }, Span::UNDEFINED);
        self.module.entry_points.push(naga::EntryPoint {
            name: ENTRY_POINT.into(),
            stage: naga::ShaderStage::Compute,
            early_depth_test: None,
            workgroup_size: self.pass.workgroup_size,
            workgroup_size_overrides: None,
            function: self.function,
            mesh_info: None,
            task_payload: None,
            incoming_ray_payload: None,
        });
        Ok((self.module, self.stubs))
    }

    fn declare_arguments(&mut self) {
        let block = &self.pass.arguments;
        if block.fields.is_empty() {
            return;
        }
        let mut types = self.types();
        let members = block.fields.iter().map(|field| {
            let ty = match field.cells {
                None => types.scalar(field.stored),
                Some(cells) => {
                    let four = types.vector(field.stored, 4);
                    types.array(four, Some(cells.div_ceil(4)), 4 * u64::from(field.stored.bytes()))
                }
            };
            member(&field.name, ty, field.offset)
        });
        let members = members.collect();
        let ty = types.structure("Arguments", members, block.size);
        let binding = Some(self.pass.bindings.len());
        let (space, binding) = match block.space {
            ArgumentSpace::Immediate => (AddressSpace::Immediate, None),
            ArgumentSpace::Uniform => (AddressSpace::Uniform, binding),
            ArgumentSpace::Storage => (AddressSpace::Storage { access: naga::StorageAccess::LOAD }, binding),
        };
        let base = self.global("arguments", space, binding, ty);
        for (index, field) in (0..).zip(&block.fields) {
            let param = self.source.body.params[field.input];
            if field.cells.is_some() {
                self.places.insert(param, Place::Argument { base, index, stored: field.stored });
                continue;
            }
            let pointer = self.emit(Expression::AccessIndex { base, index });
            let stored = self.emit(Expression::Load { pointer });
            let value = self.unpack(stored, field.stored, self.scalar(param));
            self.name(value, &field.name);
            self.values.insert(param, value);
        }
    }

    pub fn types(&mut self) -> Types<'_> {
        Types { arena: &mut self.module.types, on_chip: false }
    }

    pub fn scalar(&self, value: Value) -> Scalar {
        match self.source.ty(value).item() {
            dreamc_ir::Item::Scalar(scalar) => scalar,
            _ => unreachable!("the verifier allows only scalars here"),
        }
    }

    pub fn global(
        &mut self,
        name: &str,
        space: AddressSpace,
        binding: Option<usize>,
        ty: Handle<naga::Type>,
    ) -> Expr {
        let variable = naga::GlobalVariable {
            name: Some(identifier(name)),
            space,
            binding: binding.map(|binding| naga::ResourceBinding { group: 0, binding: binding as u32 }),
            ty,
            init: None,
            memory_decorations: naga::MemoryDecorations::empty(),
        };
        let variable = self.module.global_variables.append(variable, Span::UNDEFINED);
        self.append(Expression::GlobalVariable(variable))
    }

    /// A pointer to a new variable.
    pub fn variable(&mut self, name: Option<&str>, ty: Handle<naga::Type>, init: Option<Expr>) -> Expr {
        let variable = naga::LocalVariable { name: name.map(identifier), ty, init };
        let variable = self.function.local_variables.append(variable, Span::UNDEFINED);
        self.append(Expression::LocalVariable(variable))
    }

    /// For expressions that need no `Emit`, and for the results of statements.
    pub fn append(&mut self, expression: Expression) -> Expr {
        self.function.expressions.append(expression, Span::UNDEFINED)
    }

    pub fn emit(&mut self, expression: Expression) -> Expr {
        let handle = self.append(expression);
        self.push(Statement::Emit(naga::Range::new_from_bounds(handle, handle)));
        handle
    }

    pub fn push(&mut self, statement: Statement) {
        self.block.push(statement, Span::UNDEFINED);
    }

    pub fn load(&mut self, pointer: Expr) -> Expr {
        self.emit(Expression::Load { pointer })
    }

    pub fn store(&mut self, pointer: Expr, value: Expr) {
        self.push(Statement::Store { pointer, value });
    }

    /// The statements that `write` pushes, as a block of their own.
    pub fn nested<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> (Block, T) {
        let outer = std::mem::take(&mut self.block);
        let result = write(self);
        (std::mem::replace(&mut self.block, outer), result)
    }

    pub fn name(&mut self, expr: Expr, name: &str) {
        if !self.function.expressions[expr].needs_pre_emit() {
            self.function.named_expressions.entry(expr).or_insert_with(|| identifier(name));
        }
    }

    /// Lets `expr`, which was computed from `operands`, stand for `value`.
    pub fn define(&mut self, value: Value, expr: Expr, operands: &[Value]) {
        self.values.insert(value, expr);
        let depth = 1 + operands.iter().filter_map(|operand| self.depths.get(operand)).max().unwrap_or(&0);
        match self.source.value_name(value) {
            Some(name) => self.name(expr, name),
            None if depth >= MOST_INLINE_DEPTH => self.name(expr, "part"),
            None => _ = self.depths.insert(value, depth),
        }
    }

    pub fn value(&mut self, value: Value) -> Expr {
        if let Some(&known) = self.values.get(&value) {
            return known;
        }
        let expr = match self.source.constant(value).expect("a value is defined before its use") {
            Constant { item: dreamc_ir::Item::Tile(_), .. } => {
                let ty = self.type_of(value);
                self.append(Expression::ZeroValue(ty))
            }
            constant => self.constant(constant),
        };
        self.values.insert(value, expr);
        expr
    }

    pub fn literal(&mut self, literal: Literal) -> Expr {
        self.append(Expression::Literal(literal))
    }

    fn constant(&mut self, constant: Constant) -> Expr {
        match literal_for(constant) {
            Ok(literal) => self.literal(literal),
            Err(number) => self.through_bits(number, constant.scalar().expect("a scalar")),
        }
    }

    /// A table is an initialised variable that is never written, which drivers keep as constant data. A cell
    /// that has no literal is the exception, and is stored as the thread starts.
    pub fn declare_table(&mut self, place: Value, table: &Table) {
        if !self.tables.contains_key(table) {
            let (scalar, cells) = (self.scalar(place), table.cells());
            let mut types = Types { on_chip: true, ..self.types() };
            let element = types.scalar(scalar);
            let ty = types.array(element, Some(cells.len() as u32), scalar.bytes().into());
            let components = cells.iter().map(|&cell| {
                let cell = literal_for(cell).map_or(Expression::ZeroValue(element), Expression::Literal);
                self.module.global_expressions.append(cell, Span::UNDEFINED)
            });
            let whole = Expression::Compose { ty, components: components.collect() };
            let init = self.module.global_expressions.append(whole, Span::UNDEFINED);
            let base = self.global("table", AddressSpace::Private, None, ty);
            if let Expression::GlobalVariable(variable) = self.function.expressions[base] {
                self.module.global_variables[variable].init = Some(init);
            }
            for (index, &cell) in (0..).zip(cells).filter(|&(_, &cell)| literal_for(cell).is_err()) {
                let value = self.constant(cell);
                std::mem::swap(&mut self.block, &mut self.preamble);
                let pointer = self.emit(Expression::AccessIndex { base, index });
                self.store(pointer, value);
                std::mem::swap(&mut self.block, &mut self.preamble);
            }
            self.tables.insert(table.clone(), base);
        }
        self.places.insert(place, Place::Array(self.tables[table]));
    }

    /// WGSL refuses a constant expression that is infinite or NaN, so its bits go through a variable.
    fn through_bits(&mut self, number: f32, scalar: Scalar) -> Expr {
        std::mem::swap(&mut self.block, &mut self.preamble);
        let (ty, bits) = (self.types().scalar(Scalar::U32), self.literal(Literal::U32(number.to_bits())));
        let variable = self.variable(Some("float_bits"), ty, Some(bits));
        let bits = self.load(variable);
        let mut expr = self.bitcast(bits, Scalar::F32);
        if scalar != Scalar::F32 {
            expr = self.emit(Expression::As { expr, target: naga_scalar(scalar) });
        }
        std::mem::swap(&mut self.block, &mut self.preamble);
        expr
    }

    pub fn builtin(&mut self, builtin: Builtin) -> Expr {
        let (which, name, axis) = match builtin {
            Builtin::GlobalId(axis) => (BuiltIn::GlobalInvocationId, "launched_global_id", Some(axis)),
            Builtin::LocalId(axis) => (BuiltIn::LocalInvocationId, "launched_local_id", Some(axis)),
            Builtin::WorkgroupId(axis) => (BuiltIn::WorkGroupId, "launched_group", Some(axis)),
            Builtin::WorkgroupCount(axis) => (BuiltIn::NumWorkGroups, "launched_groups", Some(axis)),
            Builtin::LocalIndex => (BuiltIn::LocalInvocationIndex, "launched_index", None),
            Builtin::SubgroupSize => (BuiltIn::SubgroupSize, "subgroup_size", None),
            Builtin::SubgroupInvocationId => (BuiltIn::SubgroupInvocationId, "subgroup_lane", None),
            Builtin::SubgroupId => (BuiltIn::SubgroupId, "subgroup_id", None),
        };
        let uniform = self.launch_binding.filter(|_| which == BuiltIn::NumWorkGroups);
        if !self.builtins.contains_key(&which) {
            let ty = match axis {
                Some(_) => self.types().vector(Scalar::U32, 3),
                None => self.types().scalar(Scalar::U32),
            };
            let base = match uniform {
                Some(_) => self.global(name, AddressSpace::Uniform, uniform, ty),
                None => {
                    let (position, binding) =
                        (self.function.arguments.len(), Some(naga::Binding::BuiltIn(which)));
                    self.function.arguments.push(naga::FunctionArgument {
                        name: Some(name.into()),
                        ty,
                        binding,
                    });
                    self.append(Expression::FunctionArgument(position as u32))
                }
            };
            self.builtins.insert(which, base);
        }
        let base = self.builtins[&which];
        let base = if uniform.is_some() { self.load(base) } else { base };
        let unsigned =
            axis.map_or(base, |axis| self.emit(Expression::AccessIndex { base, index: axis as u32 }));
        if builtin.scalar() == Scalar::U32 { unsigned } else { self.bitcast(unsigned, Scalar::I32) }
    }
}

/// Fails with the number, if it cannot be written as a literal.
fn literal_for(constant: Constant) -> Result<Literal, f32> {
    let (scalar, bits) = (constant.scalar().expect("a scalar"), constant.bits);
    // The shortest text for the largest floats reads as a number that is out of range.
    let largest = if scalar == Scalar::F32 { 3.4e38 } else { f64::INFINITY };
    if let Some(number) = constant.as_float().filter(|number| number.is_nan() || number.abs() >= largest) {
        return Err(number as f32);
    }
    Ok(match scalar {
        Scalar::Bool => Literal::Bool(bits != 0),
        Scalar::I8 | Scalar::I32 => Literal::I32(bits as i32),
        Scalar::U8 | Scalar::U16 | Scalar::U32 => Literal::U32(bits as u32),
        Scalar::I64 => Literal::I64(bits as i64),
        Scalar::U64 => Literal::U64(bits),
        Scalar::F16 => Literal::F16(half::f16::from_bits(bits as u16)),
        Scalar::F32 => Literal::F32(f32::from_bits(bits as u32)),
        Scalar::F64 => Literal::F64(f64::from_bits(bits)),
    })
}
