//! Shaders and their parameters. One that takes functions is a shader for each set of them that it is run with,
//! and takes their variables in their place.

use crate::bundle::{Part, is_buffer, split};
use crate::closure::{Closure, Code};
use crate::function::Lowering;
use crate::location::{Base, Location};
use crate::program::{Instance, ProgramLowering};
use crate::reference::Route;
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{self as ir, Bundle, Item, Scalar, ShaderParam, ShaderParamKind, Value};
use dreamc_sema::tree::{Differentiability, Expr, ExprKind, FunctionId, Local, LocalId, Shader};
use dreamc_sema::types::{Head, Type};
use dreamc_sema::{Program, codes};
use std::rc::Rc;

/// The function that `lambda` calls with its own arguments, if that is all that it does.
fn named_by(program: &Program, lambda: FunctionId) -> Option<FunctionId> {
    let function = &program.functions[lambda];
    let ExprKind::Return(value) = &function.body.kind else { return None };
    let ExprKind::Call(callee, arguments) = &value.kind else { return None };
    let is_passed = |(argument, &id): (&Expr, &LocalId)| {
        matches!(argument.kind, ExprKind::Local(it) if it == id) && !program.locals[id].is_by_ref()
    };
    let passes_all = arguments.len() == function.parameters.len()
        && arguments.iter().zip(&function.parameters).all(is_passed);
    passes_all.then_some(*callee)
}

/// Appends the parts of the variables of a function called `name`.
fn split_function(program: &Program, name: &str, code: &Code, parts: &mut Vec<Part>) -> Bundle {
    let fields = code.captures.iter().filter_map(|(id, code)| {
        let Local { name: own, ty, .. } = &program.locals[*id];
        let (path, before) = (format!("{name}.{own}"), parts.len());
        let field = match code {
            Some(code) => split_function(program, &path, code, parts),
            None => split(&program.types, &path, *ty, parts),
        };
        (parts.len() > before).then(|| (own.clone(), field))
    });
    Bundle::Struct { name: "Lambda".into(), fields: fields.collect() }
}

impl ProgramLowering<'_> {
    /// Its number in the module.
    pub fn add_shader(&mut self, shader: &Shader, instance: &Instance, function: ir::FunctionId) -> usize {
        if let Some(number) = self.module.shaders.iter().position(|it| it.function == function) {
            return number;
        }
        let signature = self.signature(&shader.name, instance, function);
        let (mut name, mut count) = (signature.name.clone(), 1);
        while self.module.shaders.iter().any(|it| it.name == name) {
            count += 1;
            name = format!("{}_{count}", signature.name);
        }
        self.module.shaders.push(ir::Shader {
            name,
            workgroup_size: shader.workgroup_size,
            targets: shader.targets.clone(),
            is_differentiable: matches!(
                self.program.functions[shader.function].differentiability,
                Differentiability::Marked { .. }
            ),
            ..signature
        });
        self.module.shaders.len() - 1
    }

    /// A shader of one thread with the parameters of `instance`. The functions that it takes lengthen its `name`.
    pub fn signature(&mut self, name: &str, instance: &Instance, function: ir::FunctionId) -> ir::Shader {
        let (program, types) = (self.program, &self.program.types);
        let (mut parts, mut params, mut bundles) = (Vec::new(), Vec::new(), Vec::new());
        let mut plain_name = name.to_owned();
        for (position, &local) in program.functions[instance.function].parameters.iter().enumerate() {
            let Local { ref name, span, ty, is_readonly, .. } = program.locals[local];
            let bundle = match instance.route(position).and_then(Route::code) {
                None => split(types, name, ty, &mut parts),
                Some(code) => {
                    let named =
                        &program.functions[named_by(program, code.lambda).unwrap_or(code.lambda)].name;
                    let words = named.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
                    plain_name.extend(words.map(|word| format!("_{word}")));
                    split_function(program, name, code, &mut parts)
                }
            };
            // Other hosts pass the gradients of a single layer as two buffers.
            if !matches!(bundle, Bundle::Part(_))
                && types.layout(ty).gradients.is_none()
                && parts.len() > params.len()
            {
                bundles.push((name.clone(), bundle));
            }
            for part in &parts[params.len()..] {
                let layout = types.layout(part.ty);
                let (layer, readonly) = (layout.layer, is_readonly || layout.layer.is_some());
                let kind = match layout.leaves[0].as_buffer() {
                    Some(element) => ShaderParamKind::Buffer { element, readonly },
                    None => ShaderParamKind::Value(self.module.intern_shape(types.shape(part.ty))),
                };
                params.push(ShaderParam { name: part.path.clone(), span, kind, layer });
            }
        }
        let mut shader = ir::Shader { bundles, ..ir::Shader::new(&plain_name, function, [1; 3], params) };
        for (kind, position) in shader.textures() {
            if let ShaderParamKind::Buffer { readonly, .. } = &mut shader.params[position].kind {
                *readonly |= kind == ir::TextureKind::Sampled;
            }
        }
        shader
    }

    /// Each mention of a function's name is a lambda. This takes the first for them all, so that they share a shader.
    fn with_first_mentions(&mut self, code: &Code) -> Rc<Code> {
        if let Some(named) = named_by(self.program, code.lambda) {
            return Code::alone(self.program, *self.first_mentions.entry(named).or_insert(code.lambda));
        }
        let captures =
            code.captures.iter().map(|(id, it)| (*id, it.as_ref().map(|it| self.with_first_mentions(it))));
        Rc::new(Code { lambda: code.lambda, captures: captures.collect() })
    }
}

impl Lowering<'_, '_> {
    /// Adds the parameters that a shader has for a function, in the order of [`split_function`].
    pub fn take_function(&mut self, name: &str, code: &Rc<Code>, ty: Type) -> Location {
        let mut variables = Vec::new();
        for (id, code) in &code.captures {
            let local = &self.program.locals[*id];
            let path = format!("{name}.{}", local.name);
            match code {
                Some(code) => {
                    let inner = self.take_function(&path, code, local.ty);
                    variables.extend(inner.closure().into_iter().flat_map(|it| it.variables.clone()));
                }
                None => {
                    let leaves = self.take_parts(&path, local.ty);
                    variables.push(self.location(Base::Temporary(leaves.into()), local.ty));
                }
            }
        }
        Closure::at(code.clone(), variables, ty)
    }

    /// The number of the shader that is run with `arguments`, and an object with a field for each of its parameters.
    pub fn pack(&mut self, shader: usize, arguments: &[Expr]) -> Vec<Value> {
        let (shader, operands) = (&self.program.shaders[shader], self.operands_or_functions(arguments));
        let (mut instance, mut args) = (Instance::of(shader.function), Vec::new());
        let taker = format!("the shader `{}`", self.program.functions[shader.function].name);
        let (may_specialize, mut is_refused) = (self.may_specialize(shader.function), false);
        for (position, operand) in operands.iter().enumerate() {
            let operand = self.with_values(operand, &taker);
            match operand.closure().filter(|_| may_specialize) {
                Some(closure) => {
                    for (id, variable) in closure.each_variable() {
                        is_refused |= !self.can_send(id, closure, &taker);
                        args.extend(self.give_parts(variable));
                    }
                    let code = self.whole.with_first_mentions(&closure.code);
                    instance.routes.push((position, Route::to_code(code, operand.ty)));
                }
                None if self.types.head(operand.ty) == Head::Function => {
                    self.refuse_unknown_function(&taker);
                    is_refused = true;
                }
                None => args.extend(self.give_parts(&operand)),
            }
        }
        let number = if is_refused {
            0
        } else {
            let function = self.instance(instance.clone());
            self.whole.add_shader(shader, &instance, function)
        };
        let layout = self.whole.heap_layout(&self.b.types(&args));
        vec![self.b.i32(number as i32), self.new_object(layout, &args)]
    }

    /// Reports unless a shader could take the variable as an argument.
    fn can_send(&mut self, id: LocalId, closure: &Closure, taker: &str) -> bool {
        let (types, Local { name, span, ty, .. }) = (self.types, &self.program.locals[id]);
        let mut parts = Vec::new();
        split(types, name, *ty, &mut parts);
        let is_available = |part: &Part| {
            let layout = types.layout(part.ty);
            let is_narrow = |leaf: &ir::Type| matches!(leaf.item(), Item::Scalar(Scalar::I8 | Scalar::U8));
            let is_memory = layout.layer.is_some() || matches!(layout.leaves[..], [leaf] if is_buffer(leaf));
            is_memory || layout.is_plain && !layout.leaves.iter().any(is_narrow)
        };
        if parts.iter().all(is_available) {
            return true;
        }
        let help = match types.head(*ty) {
            Head::Function => "a function that it calls must be known while compiling",
            Head::Array => "use a `GpuBuffer<T>`, or a fixed array such as `[float; 8]`",
            _ => "it may use buffers, numbers, vectors, simple enums, and structs and fixed arrays of those",
        };
        let error =
            Diagnostic::error(codes::BAD_CAPTURE, format!("{taker} cannot take a lambda that uses `{name}`"))
                .label(self.program.functions[closure.code.lambda].span, "this runs in the shader")
                .label(*span, format!("this is `{}`", types.name(*ty)));
        self.refuse(error.help(help));
        false
    }
}
