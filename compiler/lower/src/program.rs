//! The module as a whole: which functions it needs, its globals and its shaders.

use crate::bundle::split;
use crate::constants::Evaluated;
use crate::function::Lowering;
use crate::reference::Route;
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use dreamc_ir::{self as ir, Bundle, HeapLayout, HeapLayoutId, Module, Place, ShaderParam, ShaderParamKind};
use dreamc_sema::tree::{Differentiability, FunctionId, GlobalId, Local, Shader};
use dreamc_sema::types::Type;
use dreamc_sema::{Program, codes};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::rc::Rc;

/// How many functions may be lowered again for their routes. Helpers that shuffle their `ref`s can double it with each call.
const MOST_ROUTED: usize = 10_000;
/// Recursion can add a property to a route with each call.
const LONGEST_ROUTE: usize = 16;

/// A function, with the position and the route of each parameter that stands for memory without places.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Instance {
    pub function: FunctionId,
    pub routes: Vec<(usize, Route)>,
}

enum Body {
    Waiting(Instance),
    Started,
    Lowered(Rc<ir::Function>),
}

pub(crate) struct ProgramLowering<'p> {
    pub program: &'p Program,
    pub module: Module,
    /// The `const`s that have been worked out, and so need no global.
    pub constants: FxHashMap<GlobalId, Evaluated>,
    /// How many evaluations are under way, one within another.
    pub evaluations: usize,
    functions: FxHashMap<Instance, ir::FunctionId>,
    bodies: FxHashMap<ir::FunctionId, Body>,
    pending: VecDeque<Instance>,
    globals: FxHashMap<GlobalId, Vec<ir::GlobalId>>,
    class_layouts: FxHashMap<Type, HeapLayoutId>,
}

/// The cells that hold a leaf.
pub(crate) fn cells_of(leaf: ir::Type) -> Place {
    leaf.as_place().unwrap_or(Place { item: leaf.item(), len: 1 })
}

impl<'p> ProgramLowering<'p> {
    pub fn new(program: &'p Program) -> Self {
        let mut module = Module::default();
        for shape in &program.types.shapes {
            module.intern_shape(shape.clone());
        }
        let (constants, functions, bodies, pending, globals, class_layouts) = Default::default();
        Self {
            program,
            module,
            constants,
            evaluations: 0,
            functions,
            bodies,
            pending,
            globals,
            class_layouts,
        }
    }

    pub fn run(mut self) -> Result<Module, Diagnostic> {
        let program = self.program;
        for (id, _) in program.functions.iter().filter(|(_, function)| function.origin == Origin::User) {
            self.function(id);
        }
        self.module.shaders = program.shaders.iter().map(|shader| self.shader(shader)).collect();
        self.module.main = program.main.map(|main| self.function(main));
        self.module.tests =
            program.tests.iter().map(|&(test, timeout)| (self.function(test), timeout)).collect();
        for &id in &program.initialization {
            let evaluated = self.evaluate_constant(id);
            self.constants.extend(evaluated.map(|evaluated| (id, evaluated)));
        }
        // A function that was lowered on the way may have read a `const` before it was known.
        let is_set = |id: &GlobalId| !self.constants.contains_key(id) || self.globals.contains_key(id);
        let globals: Vec<_> = program.initialization.iter().copied().filter(is_set).collect();
        if let Some(&first) = globals.first() {
            let mut lowering = Lowering::generated(&mut self, "globals".into(), program.globals[first].span);
            lowering.initialize_globals(&globals);
            self.module.initializer = Some(lowering.finish_generated(Vec::new()));
        }
        let mut routed = 0;
        while let Some(instance) = self.pending.pop_front() {
            routed += usize::from(!instance.routes.is_empty());
            if routed > MOST_ROUTED || instance.routes.iter().any(|(_, route)| route.length() > LONGEST_ROUTE)
            {
                let message = "helpers take `ref`s to elements in too many different ways";
                return Err(Diagnostic::error(codes::TOO_MANY_INSTANCES, message)
                    .label(program.functions[instance.function].span, "this is compiled again for each")
                    .help("pass the buffer or list, and an index"));
            }
            self.lowered(self.functions[&instance]);
        }
        for (id, body) in self.bodies {
            if let Body::Lowered(function) = body {
                self.module.functions[id] = Rc::unwrap_or_clone(function);
            }
        }
        Ok(self.module)
    }

    /// Lowers it now if it is waiting. `None` while it is being lowered.
    pub fn lowered(&mut self, id: ir::FunctionId) -> Option<Rc<ir::Function>> {
        let function = match self.bodies.insert(id, Body::Started)? {
            Body::Waiting(instance) => Rc::new(Lowering::function(self, &instance)),
            Body::Started => return None,
            Body::Lowered(function) => function,
        };
        self.bodies.insert(id, Body::Lowered(function.clone()));
        Some(function)
    }

    pub fn function(&mut self, function: FunctionId) -> ir::FunctionId {
        self.instance(Instance { function, routes: Vec::new() })
    }

    /// Its body is lowered later.
    pub fn instance(&mut self, instance: Instance) -> ir::FunctionId {
        *self.functions.entry(instance).or_insert_with_key(|instance| {
            self.pending.push_back(instance.clone());
            let id = self.module.functions.alloc(ir::Function::new("", Span::default(), Origin::Library));
            self.bodies.insert(id, Body::Waiting(instance.clone()));
            id
        })
    }

    pub fn global(&mut self, id: GlobalId, leaf: usize) -> ir::GlobalId {
        let (program, globals) = (self.program, &mut self.module.globals);
        let leaves = self.globals.entry(id).or_insert_with(|| {
            let global = &program.globals[id];
            let leaves = program.types.layout(global.ty).leaves.iter();
            leaves
                .map(|&leaf| globals.alloc(ir::Global { name: global.name.clone(), place: cells_of(leaf) }))
                .collect()
        });
        leaves[leaf]
    }

    pub fn heap_layout(&mut self, leaves: &[ir::Type]) -> HeapLayoutId {
        self.module.intern_heap_layout(HeapLayout::new(leaves.iter().copied().map(cells_of)))
    }

    /// The layout of an instance of a class.
    pub fn class_layout(&mut self, class: Type) -> HeapLayoutId {
        self.class_layouts.get(&class).copied().unwrap_or_else(|| {
            let types = &self.program.types;
            let leaves: Vec<_> =
                types.parts(class).into_iter().flat_map(|part| &types.layout(part).leaves).copied().collect();
            let layout = self.heap_layout(&leaves);
            self.class_layouts.insert(class, layout);
            layout
        })
    }

    fn shader(&mut self, shader: &Shader) -> ir::Shader {
        let (program, types) = (self.program, &self.program.types);
        let (mut parts, mut params, mut bundles) = (Vec::new(), Vec::new(), Vec::new());
        for &local in &program.functions[shader.function].parameters {
            let Local { ref name, span, ty, is_readonly, .. } = program.locals[local];
            let bundle = split(types, name, ty, &mut parts);
            // Other hosts pass the gradients of a single layer as two buffers.
            if !matches!(bundle, Bundle::Part(_)) && types.layout(ty).gradients.is_none() {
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
        ir::Shader {
            params,
            bundles,
            name: shader.name.clone(),
            function: self.function(shader.function),
            workgroup_size: shader.workgroup_size,
            targets: shader.targets.clone(),
            is_differentiable: matches!(
                program.functions[shader.function].differentiability,
                Differentiability::Marked { .. }
            ),
            is_reverse: false,
        }
    }
}
