//! `GpuDiff`, and the adapters between custom derivatives and the IR's calling convention.
//!
//! A pair is the leaves of its value, then as many leaves of its derivative.

use crate::bundle::is_buffer;
use crate::closure::Closure;
use crate::function::Lowering;
use crate::location::Location;
use crate::program::{Environment, Instance};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{self as ir, Derivatives, Differentiation, Mode, Op, Role, Unary, Value};
use dreamc_sema::codes;
use dreamc_sema::tree::{Differentiability, Expr, ExprKind, FunctionId, Local};
use dreamc_sema::types::Type;

impl Lowering<'_, '_> {
    pub fn detached(&mut self, ty: Type, body: impl FnOnce(&mut Self) -> Vec<Value>) -> Vec<Value> {
        let (outputs, types) = (self.output_places(ty), self.scalar_leaves(ty));
        let region = self.yielding(&outputs, |this| {
            let values = body(this);
            let detach = |value| match this.b.ty(value).item().is_float() || is_buffer(this.b.ty(value)) {
                true => this.map_cells(value, |b, cell| b.unary(Unary::Detach, cell)),
                false => value,
            };
            values.into_iter().map(detach).collect()
        });
        let scalars = self.b.emit_with_regions(Op::Detached, &[], &types, vec![region]);
        self.interleave(ty, outputs, &scalars)
    }

    fn role(&self, leaf: ir::Type, role: Role) -> Role {
        if self.types.holds_floats(leaf) { role } else { Role::Constant }
    }

    /// The roles of the parameters that take a result's arrays.
    pub fn output_roles(&self, result: Type) -> Vec<Role> {
        let places = self.leaves(result).iter().filter(|leaf| leaf.as_place().is_some());
        places.map(|&leaf| self.role(leaf, Role::Output)).collect()
    }

    /// The first variable of a lambda that could carry a derivative.
    fn varied_variable(&self, closure: &Closure) -> Option<&Local> {
        let mut variables = closure.code.variables().into_iter().map(|id| &self.program.locals[id]);
        variables.find(|it| self.leaves(it.ty).iter().any(|&leaf| self.types.holds_floats(leaf)))
    }

    /// Whether a lambda is passed as a function value, since a derivative could not take its variables and none needs them.
    pub fn needs_no_derivative(
        &self,
        function: &Location,
        callee: FunctionId,
        position: usize,
        is_call: bool,
    ) -> bool {
        let (Some(closure), callee) = (function.closure(), &self.program.functions[callee]) else {
            return false;
        };
        let assigns = closure.code.assignment(self.program).is_some();
        match self.program.locals[callee.parameters[position]].is_no_diff {
            _ if is_call && !callee.has_custom_derivative() => false,
            true => assigns,
            false => {
                let is_plain = is_call && matches!(self.b.differentiability, ir::Differentiability::Unmarked);
                is_plain && (assigns || self.varied_variable(closure).is_some())
            }
        }
    }

    /// A custom derivative gets a function as it is, and so gives no gradient for the variables of a lambda.
    pub fn for_custom_derivative(
        &mut self,
        function: Location,
        callee: FunctionId,
        position: usize,
    ) -> Location {
        let (program, callee) = (self.program, &self.program.functions[callee]);
        let Some(closure) = function.closure().filter(|_| callee.has_custom_derivative()) else {
            return function;
        };
        let parameter = &program.locals[callee.parameters[position]];
        if let Some(variable) = self.varied_variable(closure).filter(|_| !parameter.is_no_diff) {
            let (name, of) = (&variable.name, &callee.name);
            let message = format!("the custom derivative of `{of}` gives no gradient for `{name}`");
            let error = Diagnostic::error(codes::BAD_CAPTURE, message)
                .label(program.functions[closure.code.lambda].span, format!("this lambda uses `{name}`"))
                .label(parameter.span, "it is passed here");
            self.refuse(error.help(format!(
                "pass `{name}` as an argument of its own, or mark `{}` `@no_diff` to hold it constant",
                parameter.name
            )));
        }
        self.with_values(&function, "a function with a custom derivative")
    }

    /// `roles` are those of its flat parameters.
    pub fn differentiability(&mut self, instance: &Instance, roles: Vec<Role>) -> ir::Differentiability {
        let function = &self.program.functions[instance.function];
        let (forward, backward) = match function.differentiability {
            Differentiability::Unmarked => return ir::Differentiability::Unmarked,
            Differentiability::Inferred => return ir::Differentiability::Inferred,
            Differentiability::Refused => return ir::Differentiability::Refused,
            Differentiability::Marked { forward, backward } => (forward, backward),
        };
        let varies = function.parameters.iter().map(|&parameter| {
            let parameter = &self.program.locals[parameter];
            !parameter.is_no_diff
                && self.leaves(parameter.ty).iter().any(|&leaf| self.types.holds_floats(leaf))
        });
        let varies: Vec<_> = varies.collect();
        let mut adapt = |custom: FunctionId, mode| {
            let named = &self.program.functions[custom];
            let mut adapter = Lowering::generated(self.whole, named.name.clone(), named.span);
            (adapter.id, adapter.b.origin) = (self.id, named.origin);
            let results = adapter.adapt(instance, custom, mode, &varies);
            adapter.finish_generated(results)
        };
        let (forward, backward) = (
            forward.map(|custom| adapt(custom, Mode::Forward)),
            backward.map(|custom| adapt(custom, Mode::Backward)),
        );
        ir::Differentiability::Marked(Derivatives { roles, forward, backward })
    }

    /// The body of a function that takes the operands of `mode` for `of`, and calls `custom`.
    fn adapt(&mut self, instance: &Instance, custom: FunctionId, mode: Mode, varies: &[bool]) -> Vec<Value> {
        let (program, is_forward) = (self.program, mode == Mode::Forward);
        let (of, parameters) = (&program.functions[instance.function], &program.functions[custom].parameters);
        let result = self.leaves(of.result);
        let mut operands: Vec<Vec<Value>> = Vec::new();
        for (position, &parameter) in of.parameters.iter().enumerate() {
            let first = self.b.body.params.len();
            match instance.route(position) {
                Some(route) => _ = self.follow(route),
                None => {
                    self.leaves(program.locals[parameter].ty).iter().for_each(|&leaf| _ = self.b.param(leaf))
                }
            }
            operands.push(self.b.body.params[first..].to_vec());
        }
        let outputs: Vec<_> =
            result.iter().filter(|leaf| leaf.as_place().is_some()).map(|&leaf| self.b.param(leaf)).collect();

        // Each varying leaf, as its operand, its position in that pair, and its shadow if it has one.
        let mut shadows = Vec::new();
        for (number, operand) in operands.iter_mut().enumerate().filter(|(number, _)| varies[*number]) {
            for &leaf in &self.leaves(program.locals[parameters[number]].ty)[operand.len()..] {
                let is_varied = self.types.holds_floats(leaf);
                let shadow = (is_varied && (is_forward || !leaf.is_float())).then(|| self.b.param(leaf));
                shadows.extend(is_varied.then_some((number, operand.len(), shadow)));
                operand.push(
                    shadow
                        .filter(|_| is_forward || leaf.as_buffer().is_some())
                        .unwrap_or_else(|| self.zero(leaf)),
                );
            }
        }
        let is_float_place = |leaf: &ir::Type| leaf.as_place().is_some() && leaf.item().is_float();
        let output_shadows: Vec<_> =
            result.iter().map(|leaf| is_float_place(leaf).then(|| self.b.param(*leaf))).collect();
        let call = Op::Call(self.instance(Instance { function: custom, ..instance.clone() }));

        if is_forward {
            let pair = self.emit_call(call, operands.concat(), program.functions[custom].result);
            let (values, tangents) = pair.split_at(result.len());
            let (places, mut scalars): (Vec<_>, Vec<_>) =
                values.iter().partition(|&&value| self.is_place(value));
            self.store_all(&outputs, &places);
            for (&tangent, shadow) in tangents.iter().zip(output_shadows) {
                shadow.into_iter().for_each(|shadow| self.b.copy(shadow, tangent));
                scalars.extend(self.b.ty(tangent).is_float().then_some(tangent));
            }
            return scalars;
        }
        for (operand, _) in operands.iter_mut().zip(varies).filter(|(_, varies)| **varies) {
            *operand = self.spill(std::mem::take(operand));
        }
        let seed = result.iter().zip(output_shadows).map(|(&leaf, shadow)| {
            shadow.unwrap_or_else(|| if leaf.is_float() { self.b.param(leaf) } else { self.zero(leaf) })
        });
        let args = operands.concat().into_iter().chain(seed).collect();
        self.emit_call(call, args, Type::VOID);
        let mut gradients = Vec::new();
        for (number, position, shadow) in shadows {
            let gradient = operands[number][position];
            match shadow {
                None => gradients.push(self.b.get(gradient)),
                Some(shadow) if self.is_place(shadow) => self.b.copy(shadow, gradient),
                Some(_) => {}
            }
        }
        gradients
    }

    /// Without an `id`, the first argument is the function.
    pub fn differentiate(
        &mut self,
        id: Option<FunctionId>,
        mode: Mode,
        is_pair: &[bool],
        arguments: &[Expr],
        ty: Type,
    ) -> Vec<Value> {
        let (mut held, mut targets, mut functions) = (Vec::new(), Vec::new(), Vec::new());
        for argument in arguments {
            let function = self.known_function(argument);
            let location = function.is_none().then(|| self.locate(argument));
            let values = location.as_ref().map_or(Vec::new(), |location| self.load(location));
            held.push(self.hold(values));
            targets.push(location.filter(|_| matches!(argument.kind, ExprKind::Reference(_))));
            functions.push(function);
        }
        let skipped = usize::from(id.is_none());
        let Some(id) = id.or_else(|| Some(functions[0].as_ref()?.closure()?.code.lambda)) else {
            self.refuse_unknown_function("`GpuDiff`");
            return self.leaves(ty).iter().map(|&leaf| self.zero(leaf)).collect();
        };
        let (function, is_forward) = (&self.program.functions[id], mode == Mode::Forward);
        if function.writes_outside {
            self.aliases.note_outside_write();
        }
        let mut operands: Vec<_> = held.into_iter().rev().map(|held| self.release(held)).collect();
        operands.reverse();
        let seed = if is_forward { Vec::new() } else { operands.pop().unwrap_or_default() };

        // The variables of a lambda are constants here, though not to an outer derivative.
        let mut instance = Instance::of(id);
        for (position, known) in functions.into_iter().enumerate() {
            let Some(known) = known else { continue };
            if position >= skipped && self.needs_no_derivative(&known, id, position - skipped, false) {
                operands[position] = self.load(&known);
                continue;
            }
            let known = self.with_values(&known, "`GpuDiff`");
            if position < skipped {
                instance.environment = Environment::Passed(self.route_to(&known, &mut operands[position]));
            } else if self.may_specialize(id) {
                let known = self.for_custom_derivative(known, id, position - skipped);
                instance.routes.push((position - skipped, self.route_to(&known, &mut operands[position])));
            } else {
                operands[position] = self.load(&known);
            }
        }

        let (mut args, mut roles, mut shadows, mut derivatives) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (mut operand, &is_pair) in operands.into_iter().zip(is_pair) {
            let mut derivative = if is_pair { operand.split_off(operand.len() / 2) } else { Vec::new() };
            for leaf in &mut derivative {
                let ty = self.b.ty(*leaf);
                if self.types.holds_floats(ty) && (is_forward || !ty.is_float()) {
                    if !is_forward && ty.as_place().is_some() && !is_buffer(ty) {
                        *leaf = self.temporary(ty);
                    }
                    shadows.push(*leaf);
                }
            }
            let role = if is_pair { Role::Input } else { Role::Constant };
            roles.extend(operand.iter().map(|&leaf| self.role(self.b.ty(leaf), role)));
            args.extend(operand);
            derivatives.push(derivative);
        }
        let outputs = self.output_places(function.result);
        args.extend(outputs.iter().chain(&shadows));

        let (mut types, leaves) = (self.scalar_leaves(function.result), self.leaves(function.result));
        let own_results = types.len();
        let mut tangent_places = Vec::new();
        if is_forward {
            let places = leaves.iter().filter(|leaf| leaf.as_place().is_some());
            tangent_places = places
                .map(|&leaf| if leaf.item().is_float() { self.temporary(leaf) } else { self.zero(leaf) })
                .collect();
            args.extend(tangent_places.iter().filter(|&&place| self.b.ty(place).item().is_float()));
            types.extend(leaves.iter().filter(|leaf| leaf.is_float()));
        } else {
            let (places, scalars): (Vec<Value>, Vec<Value>) = seed
                .iter()
                .filter(|&&leaf| self.b.ty(leaf).item().is_float())
                .partition(|&&leaf| self.is_place(leaf));
            args.extend(places.into_iter().chain(scalars));
            types
                .extend(derivatives.iter().flatten().map(|&leaf| self.b.ty(leaf)).filter(|ty| ty.is_float()));
        }
        roles.extend(self.output_roles(function.result));
        let request = Differentiation { function: self.instance(instance), mode, roles };
        let (request, args) =
            self.without_buffer_arrays(request, args, (&function.name, &types[..own_results]));
        let results = self.b.emit(Op::Differentiate(Box::new(request)), &args, &types);
        let mut value = self.interleave(function.result, outputs, &results[..own_results]);
        let mut changes = results[own_results..].iter().copied();

        if is_forward {
            let scalars = self.scalar_leaves(function.result).into_iter();
            let scalars: Vec<_> = scalars
                .filter_map(|leaf| if leaf.is_float() { changes.next() } else { Some(self.zero(leaf)) })
                .collect();
            value.extend(self.interleave(function.result, tangent_places, &scalars));
            return value;
        }
        let mut gradients = Vec::new();
        for ((target, mut derivative), argument) in targets.into_iter().zip(derivatives).zip(arguments) {
            let Some(target) = target else { continue };
            for leaf in derivative.iter_mut().filter(|leaf| self.b.ty(**leaf).is_float()) {
                *leaf = changes.next().unwrap_or(*leaf);
            }
            let ty = self.types.parts(target.ty)[1];
            let may_recur =
                arguments.iter().filter(|other| self.may_be_same_pair(argument, other)).count() > 1;
            gradients.push((
                Location { first: target.first + derivative.len(), ty, ..target },
                derivative,
                may_recur,
            ));
        }
        // A pair that is passed twice takes both gradients, and only its memory can tell whether it is.
        for (target, gradient, may_recur) in &gradients {
            let start = |&leaf: &Value| match self.b.ty(leaf) {
                ty if *may_recur && ty.item().is_float() => self.zero(ty),
                _ => leaf,
            };
            let start: Vec<_> = gradient.iter().map(start).collect();
            self.store(target, &start);
        }
        for (target, gradient, _) in gradients.into_iter().filter(|(.., may_recur)| *may_recur) {
            let known = self.load(&target);
            let sums: Vec<_> =
                gradient.into_iter().zip(known).map(|(part, known)| self.add_to(part, known)).collect();
            self.store(&target, &sums);
        }
        value
    }

    fn may_be_same_pair(&self, first: &Expr, second: &Expr) -> bool {
        let (ExprKind::Reference(first), ExprKind::Reference(second)) = (&first.kind, &second.kind) else {
            return false;
        };
        let are_two_variables = matches!((&first.kind, &second.kind), (&ExprKind::Local(one), &ExprKind::Local(other))
            if one != other && !self.program.locals[one].is_by_ref() && !self.program.locals[other].is_by_ref());
        first.ty == second.ty && !are_two_variables
    }

    /// The sum of two leaves of a derivative. If they are places, it overwrites `part`.
    fn add_to(&mut self, part: Value, known: Value) -> Value {
        match self.b.ty(part) {
            ty if !ty.item().is_float() => part,
            ir::Type::Item(_) => self.b.add_floats(known, part),
            ir::Type::Place(cells) => {
                self.b.for_each_cell(cells.len, |b, cell| {
                    let [known, own] = [known, part].map(|place| b.load(place, cell));
                    let sum = b.add_floats(known, own);
                    b.store(part, cell, sum);
                });
                part
            }
        }
    }
}
