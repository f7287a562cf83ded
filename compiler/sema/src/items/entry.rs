//! Where checking starts: each of the user's declarations, then `main` and the tests.

use super::attributes::Position;
use super::*;
use crate::checker::{Checker, error};
use crate::codes;
use crate::tree::{Arm, ExprKind, Pattern};
use dreamc_diagnostics::{FileId, Origin};
use dreamc_syntax::ast::{ItemKind, MemberKind};

/// What two functions must not share: their unit, owner, name, role and parameters.
type Identity<'a> = (usize, Option<Type>, &'a str, Role, Vec<Type>);

impl<'a> Checker<'a> {
    pub fn check_user_items(&mut self, root: FileId) {
        let units = self.user_units_in_import_order(root);
        for &unit in &units {
            self.within(Context { unit, ..Context::default() }, |this| this.check_headings(unit));
        }
        for index in 0..self.declared.types.len() {
            self.check_type(DeclarationId(index as u32));
        }
        let rank: FxHashMap<usize, usize> =
            units.iter().enumerate().map(|(rank, &unit)| (unit, rank)).collect();
        let variables = self.declared.variables.iter().enumerate();
        let mut variables: Vec<_> =
            variables.filter_map(|(id, variable)| Some((*rank.get(&variable.unit)?, id))).collect();
        variables.sort_unstable();
        for (_, id) in variables {
            self.body.context.unit = self.declared.variables[id].unit;
            self.check_variable(Variable(id));
            let declared = self.caches.variables.get(&(Variable(id), Vec::new()));
            if let Some(Some(Expr { kind: ExprKind::Global(global), .. })) = declared {
                self.program.initialization.push(*global);
            }
        }
        let mut signatures = FxHashMap::default();
        for callable in (0..self.declared.functions.len()).map(Callable) {
            let unit = self.declared.function(callable).unit;
            let is_root = self.units[unit].file == root;
            if (is_root || !self.is_library(unit)) && !self.halted {
                self.body.context.unit = unit;
                self.check_declaration(callable, is_root, &mut signatures);
            }
        }
        // Bodies are taken from the end; this makes the first errors those at the top of the file.
        self.caches.pending.reverse();
    }

    /// Each file after those that it imports.
    fn user_units_in_import_order(&self, root: FileId) -> Vec<usize> {
        let by_file: FxHashMap<_, _> =
            self.units.iter().enumerate().map(|(index, unit)| (unit.file, index)).collect();
        let others = (0..self.units.len()).rev();
        let mut stack: Vec<_> = others.chain(by_file.get(&root).copied()).map(|unit| (unit, false)).collect();
        let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
        while let Some((unit, is_expanded)) = stack.pop() {
            if is_expanded {
                order.push(unit);
            } else if !self.is_library(unit) && seen.insert(unit) {
                stack.push((unit, true));
                let imports = self.units[unit].imports.iter().rev().flatten();
                stack.extend(imports.filter_map(|file| Some((*by_file.get(file)?, false))));
            }
        }
        order
    }

    /// The attributes and generic parameters of everything but functions.
    fn check_headings(&mut self, unit: usize) {
        let file = self.units[unit].ast;
        if let Some(module) = &file.module {
            self.check_attributes(&module.attributes, Position::Module);
        }
        for item in &file.items {
            let (generics, members) = match &item.kind {
                ItemKind::Struct(record) | ItemKind::Class(record) => {
                    (&record.generics[..], &record.members[..])
                }
                ItemKind::Enum(declaration) => (&declaration.generics[..], &declaration.members[..]),
                ItemKind::Extend(extend) => (&extend.generics[..], &extend.members[..]),
                ItemKind::Alias(alias) => (&alias.generics[..], &[][..]),
                ItemKind::Global(_) => (&[][..], &[][..]),
                ItemKind::Function(_) | ItemKind::Error => continue,
            };
            self.check_attributes(&item.attributes, Position::Type);
            self.check_generics(generics);
            for field in members.iter().filter(|member| matches!(member.kind, MemberKind::Field(_))) {
                self.check_attributes(&field.attributes, Position::Field);
            }
        }
    }

    fn check_type(&mut self, id: DeclarationId) {
        let declaration = self.declared.ty(id);
        if !self.is_library(declaration.unit) {
            self.here = declaration.name.span;
            let ty = self.apply_holes(id);
            if declaration.generics.is_empty() {
                self.definition(ty);
                self.layout(ty);
            }
        }
    }

    fn check_declaration(
        &mut self,
        callable: Callable,
        is_in_root: bool,
        signatures: &mut FxHashMap<Identity<'a>, Span>,
    ) {
        let declaration = self.declared.function(callable);
        let FunctionDeclaration { name, span, unit, role, .. } = declaration;
        self.check_attributes(declaration.attributes, Position::Function);
        self.check_generics(declaration.generics);
        self.check_parameters(&declaration);
        let pattern = self.pattern_of(callable);
        // Two shaders of one name could not be told apart by `GpuShaders`.
        let parameters = if declaration.is_shader() { Vec::new() } else { pattern.parameters.clone() };
        if !parameters.contains(&Type::ERROR)
            && let Some(first) = signatures.insert((unit, pattern.owner, name, role, parameters), span)
        {
            self.report_duplicate(name, span, first);
            self.withdraw(callable);
        }
        let is_main = is_in_root && name == "main" && declaration.owner.is_none();
        let test = attribute(declaration.attributes, "test");
        let is_generic =
            !self.declared.generics(callable).is_empty() || !self.unsized_parameters(callable).is_empty();
        if (is_main || test.is_some())
            && (is_generic
                || declaration.has_receiver()
                || !declaration.parameters.is_empty()
                || declaration.is_shader())
        {
            let what = if is_main { "`main`" } else { "a test" };
            let message = format!("{what} must be a plain function without parameters");
            let diagnostic = error(codes::BAD_ENTRY_POINT, message, span, "nothing could call this");
            return self.report(if is_main {
                diagnostic.help("the program's arguments are in `System.args`")
            } else {
                diagnostic
            });
        }
        let is_exported = declaration.is_exported() && self.can_export(&declaration, is_generic);
        if is_generic {
            return;
        }
        let instance = self.instance(callable, Vec::new(), span);
        let Some(function) = instance.function else { return };
        self.program.concrete.push(span);
        // An imported file is built by itself, so that two files which import it can share a shader.
        if is_exported && is_in_root {
            self.add_export(&instance, function);
        }
        if is_main {
            self.program.main = self.wrap_main(function, span);
        } else if test.is_some() {
            self.add_test(function, &declaration, is_in_root);
        } else if self.wraps_routines
            && declaration.owner.is_none()
            && declaration.modifiers.visibility == Visibility::Public
            && !declaration.parameters.iter().any(|parameter| parameter.by_ref)
        {
            self.wrap_routine(function, &instance.signature.parameters, span);
            self.wrap_defaults(&instance);
        }
    }

    /// See [`crate::DEFAULT_VALUE`].
    fn wrap_defaults(&mut self, instance: &Instance) {
        let parameters = self.declared.function(instance.callable).parameters;
        for (parameter, &ty) in parameters.iter().zip(&instance.signature.parameters) {
            let Some(written) = &parameter.default else { continue };
            let context = self.context_of(instance.callable, &[]);
            let value = self.within(context, |this| this.check_as(written, ty));
            let id = self.add_generated(crate::DEFAULT_VALUE.into(), written.span, Vec::new(), ty);
            (self.program.functions[id].origin, self.program.functions[id].body) =
                (Origin::User, value.returned());
        }
    }

    /// See [`crate::ROUTINE_START`]. It does nothing for a function that is no routine, or that gives a value.
    fn wrap_routine(&mut self, routine: FunctionId, parameters: &[Type], span: Span) -> Option<()> {
        parameters.iter().find(|&&ty| self.is_library_type(ty, "GpuDevice"))?;
        let result = self.program.functions[routine].result;
        let (locals, arguments) = parameters.iter().map(|&ty| self.temporary(ty, span)).unzip();
        let call = Expr::new(ExprKind::Call(routine, arguments), result, span);
        let status = if result == Type::VOID {
            Expr::int(0, span).after(vec![call])
        } else if self.is_library_type(result, "Result")
            && self.is_library_type(self.types().arguments(result)[0], "Unit")
        {
            self.status_of(call, "fail_routine")?
        } else {
            return None;
        };
        self.caches.host_functions.insert("gpu_tape");
        let start = self.add_generated(crate::ROUTINE_START.into(), span, locals, Type::INT);
        // Nothing calls it, and only the user's functions are lowered for their own sake.
        (self.program.functions[start].origin, self.program.functions[start].body) =
            (Origin::User, status.returned());
        Some(())
    }

    /// Hides a duplicate, so that calls to it are not ambiguous as well.
    fn withdraw(&mut self, callable: Callable) {
        let declaration = self.declared.function(callable);
        let entries = match declaration.owner.map(|owner| self.declared.owner(owner).head) {
            Some(head) => self.declared.members.get_mut(&(head, declaration.name)),
            None => self.declared.top_level.get_mut(declaration.name),
        };
        entries
            .into_iter()
            .for_each(|entries| entries.retain(|entry| entry.item != Item::Function(callable)));
    }

    fn check_parameters(&mut self, declaration: &FunctionDeclaration<'a>) {
        let mut follows_default = false;
        for parameter in declaration.parameters {
            self.check_attributes(&parameter.attributes, Position::Parameter);
            let message = match (&parameter.default, parameter.by_ref) {
                (Some(_), true) => Some("a `ref` parameter cannot have a default value"),
                (None, _) if follows_default => {
                    Some("a parameter after one with a default value needs one too")
                }
                _ => None,
            };
            if let Some(message) = message {
                self.report(error(codes::BAD_DECLARATION, message, parameter.span, "this parameter"));
            }
            follows_default = parameter.default.is_some();
        }
        let wanted = match declaration.role {
            Role::Getter if !declaration.parameters.is_empty() => "a getter takes no parameters",
            Role::Setter if declaration.parameters.len() != 1 => "a setter takes one parameter",
            Role::Method => return,
            _ if declaration.modifiers.is_async => "only an ordinary function or method may be `async`",
            _ => return,
        };
        self.report(error(codes::BAD_DECLARATION, wanted, declaration.span, "declared here"));
    }

    fn add_test(&mut self, function: FunctionId, declaration: &FunctionDeclaration<'a>, is_in_root: bool) {
        let test = self.wrap_test(function, declaration.span);
        let written =
            attribute(declaration.attributes, "timeout").and_then(|timeout| timeout.arguments.first());
        let timeout = written.and_then(|written| self.positive_constant(written, "a timeout"));
        if is_in_root {
            self.program.tests.extend(test.map(|test| (test, timeout)));
        }
    }

    /// The test itself, or a function of its name that panics if it returns an `Err`.
    fn wrap_test(&mut self, test: FunctionId, span: Span) -> Option<FunctionId> {
        let result = self.program.functions[test].result;
        if matches!(result, Type::VOID | Type::ERROR) {
            return Some(test);
        }
        if !self.is_library_type(result, "Result") {
            let message = "a test must return `void` or a `Result`";
            let diagnostic = error(codes::BAD_ENTRY_POINT, message, span, "this test");
            return self.refuse(diagnostic.help("check the outcome with `Assert`"));
        }
        let status =
            self.status_of(Expr::new(ExprKind::Call(test, Vec::new()), result, span), "fail_test")?;
        let wrapper =
            self.add_generated(self.program.functions[test].name.clone(), span, Vec::new(), Type::INT);
        self.program.functions[wrapper].body = status.returned();
        Some(wrapper)
    }

    pub(super) fn positive_constant(&mut self, written: &'a ast::Expr, what: &str) -> Option<u32> {
        let value = self.check_as(written, Type::INT);
        match self.constant_int(&value)? {
            value @ ..=0 => {
                let message = format!("{what} must be positive");
                self.refuse(error(codes::BAD_ATTRIBUTE, message, written.span, format!("this is {value}")))
            }
            value => Some(value as u32),
        }
    }

    /// A function that calls `main` and returns the exit status.
    fn wrap_main(&mut self, main: FunctionId, span: Span) -> Option<FunctionId> {
        let result = self.program.functions[main].result;
        let call = Expr::new(ExprKind::Call(main, Vec::new()), result, span);
        let status = match result {
            Type::INT | Type::ERROR => call,
            Type::VOID => Expr::int(0, span).after(vec![call]),
            _ if self.is_library_type(result, "Result") => self.status_of(call, "report_failure")?,
            _ => {
                let label = format!("this returns `{}`", self.name_of(result));
                return self.refuse(error(
                    codes::BAD_ENTRY_POINT,
                    "`main` must return `void`, `int` or a `Result`",
                    span,
                    label,
                ));
            }
        };
        let wrapper = self.add_generated("start".into(), span, Vec::new(), Type::INT);
        self.program.functions[wrapper].body = status.returned();
        Some(wrapper)
    }

    /// 0 if `outcome` is `Ok`. Otherwise 1, after the library's `reporter` has had the error's text.
    fn status_of(&mut self, outcome: Expr, reporter: &str) -> Option<Expr> {
        let (result, span) = (outcome.ty, outcome.span);
        let (failure, cause) = self.temporary(self.types().arguments(result)[1], span);
        let has_message = |f: &FunctionDeclaration| f.role == Role::Method && f.parameters.is_empty();
        let cause = match self.functions_of(self.head(cause.ty), "message", has_message).is_empty() {
            true => cause,
            false => self.call_method(cause, "message", Vec::new(), span),
        };
        let text = self.text_of(cause);
        let report = self.call_library(reporter, vec![text], span);
        let pattern = Pattern::Variant(self.variant_index(result, "Err")?, vec![Pattern::Bind(failure)]);
        let arms = vec![
            Arm { pattern, guard: None, body: Expr::int(1, span).after(vec![report]) },
            Arm { pattern: Pattern::Any, guard: None, body: Expr::int(0, span) },
        ];
        Some(Expr::new(ExprKind::Match(Box::new(outcome), arms), Type::INT, span))
    }
}
