//! The module as a whole: which functions it needs, and its globals.

use crate::closure::Code;
use crate::constants::Evaluated;
use crate::function::Lowering;
use crate::reference::Route;
use crate::specialize::Cause;
use dreamc_diagnostics::{Diagnostic, Origin, Span};
use dreamc_ir::{self as ir, HeapLayout, HeapLayoutId, Module, Place};
use dreamc_sema::tree::{FunctionId, GlobalId, LocalId};
use dreamc_sema::types::Type;
use dreamc_sema::{Program, codes};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::rc::Rc;

/// How many functions may be lowered again for their routes. Helpers that shuffle their `ref`s can double it with each call.
const MOST_ROUTED: usize = 10_000;
/// Recursion can add a property to a route with each call.
const LONGEST_ROUTE: usize = 16;

/// A function, with the position and the route of each parameter that stands for memory without places, or
/// for a known function.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Instance {
    pub function: FunctionId,
    pub environment: Environment,
    pub routes: Vec<(usize, Route)>,
}

/// How a lambda gets the variables that it captures.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Environment {
    None,
    Passed(Route),
    OnHeap(Rc<Code>),
}

impl Instance {
    pub fn of(function: FunctionId) -> Self {
        Self { function, environment: Environment::None, routes: Vec::new() }
    }

    pub fn route(&self, position: usize) -> Option<&Route> {
        self.routes.iter().find(|it| it.0 == position).map(|it| &it.1)
    }

    pub fn takes_code(&self) -> bool {
        self.routes.iter().any(|(_, route)| route.code().is_some())
    }

    pub fn takes_memory(&self) -> bool {
        self.routes.iter().any(|(_, route)| route.code().is_none())
    }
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
    /// The variables that live on the heap, and those that have turned out to need to.
    pub boxed: FxHashSet<LocalId>,
    pub escaped: FxHashSet<LocalId>,
    pub causes: FxHashMap<ir::FunctionId, Cause>,
    /// How many instances take known functions.
    pub specialized: usize,
    /// For each function that a shader is given by name, the lambda that stands for it.
    pub first_mentions: FxHashMap<FunctionId, FunctionId>,
    /// The instances that are judged as part of their callers, with what they would be alone.
    pub inferred: Vec<(ir::FunctionId, ir::Differentiability)>,
    pub error: Option<Diagnostic>,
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
    pub fn new(program: &'p Program, boxed: FxHashSet<LocalId>) -> Self {
        let mut module = Module::default();
        for shape in &program.types.shapes {
            module.intern_shape(shape.clone());
        }
        module.unions = program.shared_unions();
        let (constants, functions, bodies, pending, globals, class_layouts) = Default::default();
        Self {
            program,
            module,
            constants,
            evaluations: 0,
            boxed,
            escaped: FxHashSet::default(),
            causes: FxHashMap::default(),
            specialized: 0,
            first_mentions: FxHashMap::default(),
            inferred: Vec::new(),
            error: None,
            functions,
            bodies,
            pending,
            globals,
            class_layouts,
        }
    }

    pub fn run(&mut self) -> Result<(), Diagnostic> {
        let program = self.program;
        for (id, function) in program.functions.iter() {
            if function.origin == Origin::User && function.captures.is_none() && !program.takes_function(id) {
                self.function(id);
            }
        }
        for shader in program.shaders.iter().filter(|shader| !program.takes_function(shader.function)) {
            let function = self.function(shader.function);
            self.add_shader(shader, &Instance::of(shader.function), function);
        }
        program.exports.iter().for_each(|export| self.add_export(export));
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
            let mut lowering = Lowering::generated(self, "globals".into(), program.globals[first].span);
            lowering.initialize_globals(&globals);
            self.module.initializer = Some(lowering.finish_generated(Vec::new()));
        }
        let mut routed = 0;
        while let Some(instance) = self.pending.pop_front() {
            routed += usize::from(instance.takes_memory());
            if routed > MOST_ROUTED || instance.routes.iter().any(|(_, route)| route.length() > LONGEST_ROUTE)
            {
                let message = "helpers take `ref`s to elements in too many different ways";
                return Err(Diagnostic::error(codes::TOO_MANY_INSTANCES, message)
                    .label(program.functions[instance.function].span, "this is compiled again for each")
                    .help("pass the buffer or list, and an index"));
            }
            self.lowered(self.functions[&instance]);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Module, Diagnostic> {
        if let Some(error) = self.error {
            return Err(error);
        }
        for (id, body) in self.bodies {
            if let Body::Lowered(function) = body {
                self.module.functions[id] = Rc::unwrap_or_clone(function);
            }
        }
        // A recursive function cannot become part of its caller.
        for (id, alone) in self.inferred {
            if self.module.reachable(self.module.references(id)).contains(&id) {
                self.module.functions[id].differentiability = alone;
            }
        }
        Ok(self.module)
    }

    /// Lowers it now if it is waiting. `None` while it is being lowered.
    pub fn lowered(&mut self, id: ir::FunctionId) -> Option<Rc<ir::Function>> {
        let function = match self.bodies.insert(id, Body::Started)? {
            Body::Waiting(instance) => Rc::new(Lowering::function(self, &instance, id)),
            Body::Started => return None,
            Body::Lowered(function) => function,
        };
        self.bodies.insert(id, Body::Lowered(function.clone()));
        Some(function)
    }

    pub fn function(&mut self, function: FunctionId) -> ir::FunctionId {
        self.instance(Instance::of(function), None)
    }

    /// Its body is lowered later.
    pub fn instance(&mut self, instance: Instance, caller: Option<(ir::FunctionId, Span)>) -> ir::FunctionId {
        if let Some(&id) = self.functions.get(&instance) {
            return id;
        }
        let id = self.module.functions.alloc(ir::Function::new("", Span::default(), Origin::Library));
        self.note_cause(id, &instance, caller);
        self.pending.push_back(instance.clone());
        self.bodies.insert(id, Body::Waiting(instance.clone()));
        self.functions.insert(instance, id);
        id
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
}
