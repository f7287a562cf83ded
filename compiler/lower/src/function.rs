//! One function: its signature, its variables and its ways out.

use crate::alias::Aliases;
use crate::bundle::found_in;
use crate::location::{Base, Location};
use crate::program::{Environment, Instance, ProgramLowering, cells_of};
use crate::reference::Route;
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{self as ir, Builder, Label, Op, Region, Value};
use dreamc_sema::Program;
use dreamc_sema::tree::{Differentiability, Expr, ExprKind, GlobalId, LocalId};
use dreamc_sema::types::{Head, Kind, Type, Types};
use rustc_hash::{FxHashMap, FxHashSet};

const RETURN: Label = Label(0);

pub(crate) struct Lowering<'l, 'p> {
    pub whole: &'l mut ProgramLowering<'p>,
    pub program: &'p Program,
    pub types: &'p Types,
    pub b: Builder,
    /// `None` if it is generated.
    pub id: Option<ir::FunctionId>,
    pub variables: FxHashMap<LocalId, Location>,
    pub aliases: Aliases,
    /// The `break` and `continue` labels of each open loop, by its number.
    pub loops: FxHashMap<u32, [Label; 2]>,
    /// The labels that an `Exit` has named.
    pub exited: FxHashSet<Label>,
    /// How many times the loops around this code write it out.
    pub copies: usize,
    labels: u32,
    /// A place for each leaf of the result.
    results: Vec<Value>,
}

impl<'l, 'p> Lowering<'l, 'p> {
    fn new(whole: &'l mut ProgramLowering<'p>, function: ir::Function) -> Self {
        let (program, b) = (whole.program, Builder::new(function));
        let (variables, aliases, loops, exited) = Default::default();
        Self {
            whole,
            program,
            types: &program.types,
            b,
            id: None,
            variables,
            aliases,
            loops,
            exited,
            copies: 1,
            labels: 0,
            results: Vec::new(),
        }
    }

    /// A function that has no counterpart in the program.
    pub fn generated(whole: &'l mut ProgramLowering<'p>, name: String, span: Span) -> Self {
        let mut function = ir::Function::new(name, span, Origin::Library);
        function.differentiability = ir::Differentiability::Inferred;
        Self::new(whole, function)
    }

    pub fn finish_generated(self, results: Vec<Value>) -> ir::FunctionId {
        self.whole.module.functions.alloc(self.b.finish(results))
    }

    pub fn function(
        whole: &'l mut ProgramLowering<'p>,
        instance: &Instance,
        id: ir::FunctionId,
    ) -> ir::Function {
        let function = &whole.program.functions[instance.function];
        let mut this = Self::new(whole, ir::Function::new(&function.name, function.span, function.origin));
        (this.id, this.b.assertion) = (Some(id), function.assertion);
        let is_shader = this.program.shaders.iter().any(|it| it.function == instance.function);
        let is_custom = function.has_custom_derivative() && !instance.takes_memory();
        // With routes it is judged as part of its caller, which knows what carries a derivative.
        let is_inferred = !instance.routes.is_empty()
            && !is_shader
            && !is_custom
            && matches!(function.differentiability, Differentiability::Marked { .. });
        match &instance.environment {
            Environment::None => {}
            Environment::Passed(route) => {
                this.follow(route).closure().into_iter().for_each(|it| this.open(it))
            }
            Environment::OnHeap(code) => {
                let closure = this.take_environment(code);
                this.open(&closure);
            }
        }
        let is_helper = function.origin == Origin::User && !is_shader;
        let mut roles = Vec::new();
        for (position, &parameter) in function.parameters.iter().enumerate() {
            let (first, local) = (this.b.body.params.len(), &this.program.locals[parameter]);
            let route = instance.route(position);
            match (route, route.and_then(Route::code)) {
                (_, Some(code)) if is_shader => {
                    let location = this.take_function(&local.name, code, local.ty);
                    this.bind_function(parameter, location);
                }
                (Some(route), Some(_)) => {
                    let location = this.follow(route);
                    this.bind_function(parameter, location);
                }
                (Some(route), None) => {
                    let location = this.follow(route);
                    this.variables.insert(parameter, location);
                }
                (None, _) if is_shader => {
                    let leaves = this.take_parts(&local.name, local.ty);
                    this.bind(parameter, leaves);
                }
                (None, _) => this.take_parameter(parameter),
            }
            // On a tape, plain arguments are constants.
            let varies = |ty: ir::Type| {
                this.types.holds_floats(ty) && !local.is_no_diff && (!is_shader || ty.as_buffer().is_some())
            };
            let role = |ty| if varies(ty) { ir::Role::Input } else { ir::Role::Constant };
            roles.extend(this.b.param_types().skip(first).map(role));
            if is_inferred && local.is_no_diff {
                this.detach_variable(parameter);
            }
            if is_helper && instance.routes.is_empty() {
                let layers =
                    found_in(this.types, local.ty, first, |it| it.layer.or(it.gradients)).into_iter();
                this.whole.module.layers.extend(layers.map(|(position, shape)| ir::LayerParam {
                    function: id,
                    position,
                    shape,
                }));
                let textures = found_in(this.types, local.ty, first, |it| it.texture).into_iter();
                this.whole.module.textures.extend(textures.map(|(position, kind)| ir::TextureParam {
                    function: id,
                    position,
                    kind,
                }));
            }
            if local.is_readonly && is_helper {
                let positions = first..this.b.body.params.len();
                let (name, span) = (local.name.clone(), local.span);
                this.whole.module.readonly.push(ir::ReadonlyParam { function: id, positions, name, span });
            }
        }
        roles.extend(this.output_roles(function.result));
        this.b.differentiability = match instance.environment {
            Environment::Passed(_) => ir::Differentiability::Inferred,
            _ if is_inferred && instance.takes_memory() => ir::Differentiability::Inferred,
            _ => this.differentiability(instance, roles),
        };
        this.whole.module.inferred_versions.extend(is_inferred.then_some(id));
        if is_inferred && !instance.takes_memory() {
            let alone = std::mem::replace(&mut this.b.differentiability, ir::Differentiability::Inferred);
            this.whole.inferred.push((id, alone));
        }
        let leaves = this.leaves(function.result);
        this.results =
            leaves
                .iter()
                .map(|&leaf| {
                    if leaf.as_place().is_some() { this.b.param(leaf) } else { this.b.local(leaf.item(), 1) }
                })
                .collect();
        this.name_leaves("result", function.result, &this.results.clone());
        let results = this.body(&function.body, leaves);
        this.b.finish(results)
    }

    /// Where the only `return` is the last statement, its values are yielded as they are.
    fn body(&mut self, body: &Expr, leaves: &[ir::Type]) -> Vec<Value> {
        let (mut steps, mut last) = (Vec::new(), body);
        while let ExprKind::Block(statements) = &last.kind
            && let Some((tail, before)) = statements.split_last()
        {
            steps.extend(before);
            last = tail;
        }
        let results = self.results.clone();
        let scalars: Vec<_> = results
            .iter()
            .zip(leaves)
            .filter(|(_, leaf)| leaf.as_place().is_none())
            .map(|(&place, _)| place)
            .collect();
        let locals_end = self.b.insts().len();
        self.b.open();
        for step in steps {
            self.expr(step);
        }
        let value = if let ExprKind::Return(value) = &last.kind { Some(self.expr(value)) } else { None };
        match value {
            Some(values) if !self.exited.contains(&RETURN) => {
                let region = self.b.close(Vec::new(), Vec::new());
                self.b.insts().truncate(locals_end - scalars.len());
                self.b.insts().extend(region.insts);
                return self.yield_directly(values, &results);
            }
            Some(values) => self.store_all(&results, &values),
            None => drop(self.expr(last)),
        }
        let region = self.close(Vec::new(), Vec::new());
        // A shader goes on past `Assert.fail`, and so may return without a value.
        for &place in &scalars {
            let zero = self.b.zero(self.b.ty(place).item());
            self.b.set(place, zero);
        }
        self.emit_block(RETURN, region);
        scalars.into_iter().map(|place| self.b.get(place)).collect()
    }

    fn yield_directly(&mut self, values: Vec<Value>, results: &[Value]) -> Vec<Value> {
        let mut scalars = Vec::new();
        for (value, &result) in values.into_iter().zip(results) {
            if self.is_place(value) { self.b.copy(result, value) } else { scalars.push(value) }
        }
        scalars
    }

    pub fn return_value(&mut self, value: &Expr) {
        let values = self.expr(value);
        self.store_all(&self.results.clone(), &values);
        self.exit(RETURN);
    }

    pub fn leaves(&self, ty: Type) -> &'p [ir::Type] {
        &self.types.layout(ty).leaves
    }

    pub fn is_place(&self, value: Value) -> bool {
        self.b.ty(value).as_place().is_some()
    }

    fn take_parameter(&mut self, id: LocalId) {
        let local = &self.program.locals[id];
        let leaves = self.leaves(local.ty).iter();
        let values: Vec<_> = leaves
            .map(|&leaf| if local.is_by_ref() { self.b.param(cells_of(leaf)) } else { self.b.param(leaf) })
            .collect();
        self.name(id, &values);
        if local.is_by_ref() {
            self.set_variable(id, Base::Leaves(values.into()));
        } else {
            self.aliases.freeze(&values);
            self.bind(id, values);
        }
    }

    /// Starts the life of a variable.
    pub fn bind(&mut self, id: LocalId, values: Vec<Value>) {
        let local = &self.program.locals[id];
        if self.whole.boxed.contains(&id) {
            let object = self.new_box(&values, local.ty);
            let location = self.in_box(object, local.ty);
            self.variables.insert(id, location);
            return;
        }
        let values = if local.is_written { self.spill(values) } else { self.keep(values) };
        self.name(id, &values);
        self.set_variable(id, Base::Leaves(values.into()));
    }

    /// It stays known unless the variable is assigned to.
    pub fn bind_function(&mut self, id: LocalId, function: Location) {
        if self.program.locals[id].is_written {
            let values = self.load(&function);
            return self.bind(id, values);
        }
        self.variables.insert(id, function);
    }

    pub fn set_variable(&mut self, id: LocalId, base: Base) {
        let location = self.location(base, self.program.locals[id].ty);
        self.variables.insert(id, location);
    }

    /// From here on, no derivative passes through it.
    fn detach_variable(&mut self, id: LocalId) {
        let location = self.variables[&id].clone();
        let location = self.without_derivative(&location);
        self.variables.insert(id, location);
    }

    pub fn name(&mut self, id: LocalId, values: &[Value]) {
        let local = &self.program.locals[id];
        if !local.name.is_empty() {
            self.name_leaves(&local.name, local.ty, values);
        }
    }

    pub fn name_leaves(&mut self, name: &str, ty: Type, values: &[Value]) {
        let mut names = Vec::new();
        self.leaf_names(name.into(), ty, &mut names);
        values.iter().zip(names).for_each(|(&value, name)| self.b.suggest_name(value, name));
    }

    /// `body.at.x`, and so on.
    fn leaf_names(&self, path: String, ty: Type, names: &mut Vec<String>) {
        match self.types.head(ty) {
            Head::FixedArray => self.leaf_names(path, self.types.element(ty), names),
            Head::Tuple => self
                .types
                .parts(ty)
                .into_iter()
                .enumerate()
                .for_each(|(k, part)| self.leaf_names(format!("{path}.{k}"), part, names)),
            Head::Declared(Kind::Struct | Kind::Vector, _) => {
                for field in &self.types.definition(ty).fields {
                    self.leaf_names(format!("{path}.{}", field.name), field.ty, names);
                }
            }
            _ => names.extend(vec![path; self.leaves(ty).len()]),
        }
    }

    pub fn initialize_globals(&mut self, globals: &[GlobalId]) {
        for &id in globals {
            let global = &self.program.globals[id];
            self.b.span = global.span;
            let values = self.call_with(global.initializer, Vec::new());
            let location = self.location(Base::Global(id), global.ty);
            self.store(&location, &values);
        }
    }

    pub fn new_label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    pub fn exit(&mut self, label: Label) {
        self.exited.insert(label);
        self.b.emit(Op::Exit(label), &[], &[]);
    }

    /// Closes a region, without the code that follows an `Exit`.
    pub fn close(&mut self, params: Vec<Value>, mut yields: Vec<Value>) -> Region {
        if let Some(exit) = self.b.insts().iter().position(|inst| matches!(inst.op, Op::Exit(_))) {
            self.b.insts().truncate(exit + 1);
            yields = yields.into_iter().map(|value| self.b.zero(self.b.ty(value).item())).collect();
        }
        self.b.close(params, yields)
    }

    pub fn region(&mut self, body: impl FnOnce(&mut Self) -> Vec<Value>) -> Region {
        let span = self.b.span;
        self.b.open();
        let yields = body(self);
        self.b.span = span;
        self.close(Vec::new(), yields)
    }

    /// A region that yields nothing.
    pub fn steps(&mut self, body: impl FnOnce(&mut Self)) -> Region {
        self.region(|this| {
            body(this);
            Vec::new()
        })
    }

    /// Makes `region` a `Block`, unless nothing leaves it early.
    pub fn emit_block(&mut self, label: Label, region: Region) {
        if self.exited.contains(&label) {
            self.b.emit_with_regions(Op::Block(label), &[], &[], vec![region]);
        } else {
            self.b.insts().extend(region.insts);
        }
    }
}
