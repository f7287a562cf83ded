//! Signatures, and the instances of functions.

use super::declare::bind;
use super::*;
use crate::checker::{Checker, Site, error};
use crate::tree::{Differentiability, Function, LocalId, LocalKind};
use crate::{codes, limits};
use dreamc_diagnostics::Origin;
use dreamc_ir::AssertionKind;

#[derive(Clone)]
pub(crate) struct Signature {
    /// The type whose member it is.
    pub owner: Option<Type>,
    /// Without the receiver.
    pub parameters: Vec<Type>,
    /// What the body returns, also if it is `async`.
    pub result: Type,
}

#[derive(Clone)]
pub(crate) struct Instance {
    pub callable: Callable,
    /// The generic arguments, then the type of each parameter that leaves sizes out.
    pub arguments: Vec<Type>,
    pub signature: Signature,
    /// Absent for an `extern`, which is built where it is called.
    pub function: Option<FunctionId>,
}

impl<'a> Checker<'a> {
    pub(super) fn owner_type(&mut self, id: OwnerId, unit: usize, arguments: &[Type]) -> Type {
        let owner = self.declared.owner(id);
        let (head, arguments) = (owner.head, &arguments[..owner.generics.len()]);
        match owner.extended {
            Some(written) => {
                let context =
                    Context { unit, generics: bind(&owner.generics, arguments), ..Context::default() };
                self.within(context, |this| this.resolve_type(written))
            }
            None => self.make(head, arguments),
        }
    }

    /// The generic arguments with which a block of members applies to `ty`.
    pub(super) fn owner_arguments(&mut self, id: OwnerId, unit: usize, ty: Type) -> Vec<Type> {
        let generics = self.declared.owner(id).generics.clone();
        let parameters = self.parameters_for(&generics);
        let pattern = self.owner_type(id, unit, &parameters);
        self.match_pattern(pattern, ty, generics.len())
    }

    pub fn context_of(&mut self, callable: Callable, arguments: &[Type]) -> Context<'a> {
        let declaration = self.declared.function(callable);
        let owner = declaration.owner.map(|owner| self.owner_type(owner, declaration.unit, arguments));
        Context {
            unit: declaration.unit,
            generics: bind(&self.declared.generics(callable), arguments),
            owner,
            site: None,
        }
    }

    fn parameter_type(&mut self, parameter: &'a ast::Parameter, of: &FunctionDeclaration) -> Type {
        let mut ty = self.resolve_shaped(&parameter.ty, &parameter.attributes);
        if of.is_device_root() {
            ty = self.require_sizes(ty, parameter.ty.span);
        }
        let is_varied = has_attribute(of.attributes, "differentiable")
            && !has_attribute(&parameter.attributes, "no_diff");
        let needs_sizes =
            of.is_device_root() || is_varied && !self.types().is_open(ty) && self.hides_floats(ty);
        if needs_sizes { self.require_sized_fields(ty, parameter.ty.span) } else { ty }
    }

    /// The positions of the parameters that leave sizes out, and so take the types of their arguments.
    pub fn unsized_parameters(&mut self, callable: Callable) -> Vec<usize> {
        let (pattern, written) = (self.pattern_of(callable), self.declared.function(callable));
        let is_unsized = |&position: &usize| {
            self.unsized_part(pattern.parameters[position]).is_some() && !written.is_device_root()
        };
        (0..pattern.parameters.len()).filter(is_unsized).collect()
    }

    fn signature(&mut self, callable: Callable, context: Context<'a>) -> Signature {
        let declaration = self.declared.function(callable);
        let owner = context.owner;
        self.within(context, |this| Signature {
            owner,
            parameters: declaration
                .parameters
                .iter()
                .map(|parameter| this.parameter_type(parameter, &declaration))
                .collect(),
            result: match owner {
                Some(owner) if declaration.role == Role::Constructor => owner,
                _ if matches!(declaration.role, Role::Setter | Role::IndexSetter) => Type::VOID,
                _ => {
                    let result = this.resolve_result(declaration.result);
                    this.with_host_layers(result)
                }
            },
        })
    }

    /// The signature with a `Head::Parameter` for each generic parameter.
    pub fn pattern_of(&mut self, callable: Callable) -> Rc<Signature> {
        if let Some(pattern) = self.caches.patterns.get(&callable) {
            return pattern.clone();
        }
        let parameters = self.parameters_for(&self.declared.generics(callable));
        let context = self.context_of(callable, &parameters);
        let pattern = Rc::new(self.signature(callable, context));
        self.caches.patterns.insert(callable, pattern.clone());
        pattern
    }

    /// As messages show it: `area`, `GpuMath.floor`, or `Point` for a constructor.
    pub fn callable_name(&self, callable: Callable) -> String {
        self.member_name(callable, None)
    }

    /// The same, as a member of `owner`. A vector or matrix goes by its short name.
    pub fn member_name(&self, callable: Callable, owner: Option<Type>) -> String {
        let declaration = self.declared.function(callable);
        let short = owner.filter(|&owner| self.types().indexed_length(owner).is_some());
        let owner = match short.or(self.sole_owner(Item::Function(callable))) {
            Some(owner) => Some(self.name_of(owner)),
            None => declaration
                .owner
                .and_then(|owner| self.types().head_names.get(&self.declared.owner(owner).head))
                .map(String::as_str),
        };
        match (owner, declaration.role) {
            (Some(owner), Role::Constructor) => owner.into(),
            (Some(owner), Role::Binary(_) | Role::Unary(_)) => {
                format!("{owner}.operator {}", declaration.name)
            }
            (Some(owner), Role::IndexGetter | Role::IndexSetter) => format!("{owner}[..]"),
            (Some(owner), _) => format!("{owner}.{}", declaration.name),
            (None, _) => declaration.name.into(),
        }
    }

    /// `span` is the use that needs it. Its body is checked later, where that is possible.
    pub fn instance(&mut self, callable: Callable, arguments: Vec<Type>, span: Span) -> Rc<Instance> {
        let key = (callable, arguments);
        if let Some(instance) = self.caches.instances.get(&key) {
            return instance.clone();
        }
        let (declaration, arguments) = (self.declared.function(callable), key.1.clone());
        let mut context = self.context_of(callable, &arguments);
        context.site = Some(self.site_of(callable, context.owner, &arguments, span));
        let mut signature = self.signature(callable, context.clone());
        for (position, &ty) in
            self.unsized_parameters(callable).into_iter().zip(&arguments[context.generics.len()..])
        {
            signature.parameters[position] = ty;
        }
        let function =
            (!declaration.modifiers.is_extern).then(|| self.add_instance(callable, &arguments, &signature));
        let instance = Rc::new(Instance { callable, arguments, signature, function });
        self.caches.instances.insert(key.clone(), instance.clone());
        let Some(function) = function else { return instance };
        if declaration.is_shader() {
            self.within(context.clone(), |this| this.add_shader(&instance, function));
        }
        if !self.types().is_open(instance.signature.result) {
            self.caches.pending.push((instance.clone(), context));
            return instance;
        }
        // The caller needs the sizes of the result, which only the body gives.
        self.within(context, |this| this.check_function(&instance));
        let mut complete = Instance::clone(&instance);
        complete.signature.result = self.program.functions[function].result;
        let complete = Rc::new(complete);
        self.caches.instances.insert(key, complete.clone());
        complete
    }

    fn site_of(&mut self, callable: Callable, owner: Option<Type>, arguments: &[Type], span: Span) -> Site {
        let outer = self.body.context.site.clone();
        let depth = if arguments.is_empty() { 0 } else { outer.as_ref().map_or(0, |site| site.depth) + 1 };
        self.caches.generic_instances += usize::from(depth > 0);
        let name = self.callable_name(callable);
        if depth > limits::INSTANTIATION_DEPTH {
            let message =
                format!("generic functions are instantiated more than {} deep", limits::INSTANTIATION_DEPTH);
            let diagnostic =
                error(codes::TOO_DEEP, message, span, format!("`{name}` is needed with new arguments again"));
            self.halt(diagnostic.help(
                "each instance is compiled apart, so the recursion must come back to the same arguments",
            ));
        } else if self.caches.generic_instances > limits::INSTANCES {
            let message =
                format!("the program has more than {} instances of generic functions", limits::INSTANCES);
            self.halt(error(codes::TOO_MANY_INSTANCES, message, span, "this one is too many"));
        }
        match outer {
            Some(outer) if self.in_library() => Site { depth, ..outer },
            _ => Site { span, instance: self.instance_name(callable, owner, arguments).into(), depth },
        }
    }

    fn instance_name(&self, callable: Callable, owner: Option<Type>, arguments: &[Type]) -> String {
        let (name, count) = (self.member_name(callable, owner), self.declared.generics(callable).len());
        // A short name already says what the owner's arguments are.
        let is_short = owner.is_some_and(|owner| self.types().indexed_length(owner).is_some());
        let first = if is_short { count - self.declared.function(callable).generics.len() } else { 0 };
        match arguments.get(first..count).unwrap_or_default() {
            [] => name,
            arguments => format!("{name}<{}>", self.types().names(arguments)),
        }
    }

    fn add_instance(&mut self, callable: Callable, arguments: &[Type], signature: &Signature) -> FunctionId {
        let declaration = self.declared.function(callable);
        let mut parameters = Vec::new();
        if let Some(owner) = signature.owner.filter(|_| declaration.has_receiver()) {
            parameters.push(self.add_local("this", declaration.span, owner, LocalKind::Receiver));
        }
        for (parameter, &ty) in declaration.parameters.iter().zip(&signature.parameters) {
            let kind = if parameter.by_ref { LocalKind::Reference } else { LocalKind::Variable };
            let local = self.add_local(&parameter.name.text, parameter.name.span, ty, kind);
            self.program.locals[local].is_no_diff = has_attribute(&parameter.attributes, "no_diff");
            self.program.locals[local].is_readonly = has_attribute(&parameter.attributes, "readonly");
            parameters.push(local);
        }
        let origin = self.units[declaration.unit].origin;
        let name = self.instance_name(
            callable,
            signature.owner,
            if origin == Origin::User { arguments } else { &[] },
        );
        let is_only_storing = declaration.body.is_none()
            && matches!(self.head(signature.result), Head::Declared(_, id) if self.declared.ty(id).fields.iter().all(|field| field.value.is_none()));
        let id = self.add_generated(name, declaration.span, parameters, signature.result);
        let function = &mut self.program.functions[id];
        // A constructor that only stores its arguments has no code to point at: its calls take the blame.
        function.origin = if is_only_storing { Origin::Library } else { origin };
        function.differentiability = match origin {
            _ if has_attribute(declaration.attributes, "differentiable") => {
                Differentiability::Marked { forward: None, backward: None }
            }
            Origin::Library if has_attribute(declaration.attributes, "no_derivative") => {
                Differentiability::Refused
            }
            Origin::User if declaration.role != Role::Constructor => Differentiability::Unmarked,
            _ => Differentiability::Inferred,
        };
        let assertion =
            text_argument(declaration.attributes, "assertion").filter(|_| origin == Origin::Library);
        function.assertion = assertion.map(|kind| match kind {
            "condition" => AssertionKind::Condition,
            "closeness" => AssertionKind::Closeness,
            "failure" => AssertionKind::Failure,
            _ => unreachable!("the library has an assertion of the unknown kind `{kind}`"),
        });
        function.is_getter = matches!(declaration.role, Role::Getter | Role::IndexGetter);
        id
    }

    /// A function with an empty body, which counts as the library's.
    pub fn add_generated(
        &mut self,
        name: String,
        span: Span,
        parameters: Vec<LocalId>,
        result: Type,
    ) -> FunctionId {
        self.program.functions.alloc(Function {
            name,
            span,
            origin: Origin::Library,
            parameters,
            result,
            captures: None,
            assigned: Vec::new(),
            body: Expr::nothing(span),
            differentiability: Differentiability::Inferred,
            assertion: None,
            writes_outside: false,
            changes_buffers: false,
            containers: Vec::new(),
            is_getter: false,
        })
    }

    /// The newest comes first, so that endless instantiation meets the limit on depth quickly.
    pub fn check_pending_bodies(&mut self) {
        while let Some((instance, context)) = self.next_pending().filter(|_| !self.halted) {
            if self.notes.as_ref().is_none_or(|notes| notes.focus == self.units[context.unit].file) {
                self.within(context, |this| this.check_function(&instance));
            }
        }
    }

    /// Those that are `@if_reached` wait until the program has called their host function, or never will.
    fn next_pending(&mut self) -> Option<(Rc<Instance>, Context<'a>)> {
        while let Some(next) = self.caches.pending.pop() {
            if self.is_wanted(&next.0) {
                return Some(next);
            }
            self.caches.unwanted.push(next);
        }
        self.caches.unwanted.pop()
    }

    /// A library function with `@if_reached("name")` is empty in a program that never calls the host function `name`.
    pub fn is_wanted(&self, instance: &Instance) -> bool {
        text_argument(self.declared.function(instance.callable).attributes, "if_reached")
            .is_none_or(|name| self.caches.host_functions.contains(name))
    }
}
