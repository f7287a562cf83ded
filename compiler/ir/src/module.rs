//! A whole program: its functions, shaders, globals and layouts.

use crate::{
    Bundle, Export, Function, HeapLayout, Inst, LayerShape, Op, Place, Shape, TextureKind, Variant, walk,
};
use dreamc_diagnostics::{Origin, Span};
use indexmap::IndexSet;
use la_arena::{Arena, Idx};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

pub type FunctionId = Idx<Function>;
pub type GlobalId = Idx<Global>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShapeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeapLayoutId(pub u32);

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// Whether its shaders report the first NaN that they make, so that none may compute what it will not use.
    pub is_checked: bool,
    pub functions: Arena<Function>,
    pub globals: Arena<Global>,
    /// Host code names a shader by its position here.
    pub shaders: Vec<Shader>,
    pub exports: Vec<Export>,
    /// `()`: sets the globals. Runs once, before `main` or a test.
    pub initializer: Option<FunctionId>,
    /// `() -> I32`: the user's `main`, wrapped so that it returns the exit status.
    pub main: Option<FunctionId>,
    /// Each `@test` function, as `()`, with its `@timeout` in milliseconds.
    pub tests: Vec<(FunctionId, Option<u32>)>,
    /// The parameters marked `@readonly` of the user's functions other than shaders, as they were lowered.
    pub readonly: Vec<ReadonlyParam>,
    /// The layers and gradients among the parameters of the user's functions, as they were lowered.
    pub layers: Vec<LayerParam>,
    /// The same for textures.
    pub textures: Vec<TextureParam>,
    /// The versions of `@differentiable` functions that are `Inferred`, since they are judged as part of their callers.
    pub inferred_versions: Vec<FunctionId>,
    /// Those that shaders check on their device. A report names one by its position here.
    pub assertions: Vec<Assertion>,
    /// If a shader is differentiable: the module before any derivative was taken, from which its reverses are made.
    pub undifferentiated: Option<Arc<Module>>,
    /// The variants of each union that shaders take, by its shape.
    pub unions: FxHashMap<Shape, Vec<Variant>>,
    shapes: IndexSet<Shape>,
    heap_layouts: IndexSet<HeapLayout>,
}

#[derive(Clone, Debug)]
pub struct ReadonlyParam {
    pub function: FunctionId,
    /// Of its leaves, among the function's parameters.
    pub positions: std::ops::Range<usize>,
    pub name: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct LayerParam {
    pub function: FunctionId,
    /// Of its weights, or of an array of such, among the function's parameters. Its biases come next.
    pub position: usize,
    pub shape: LayerShape,
}

#[derive(Clone, Debug)]
pub struct TextureParam {
    pub function: FunctionId,
    /// Of its buffer, or of an array of such, among the function's parameters. Its plain data come next.
    pub position: usize,
    pub kind: TextureKind,
}

/// What the library's attribute `@assertion` says of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AssertionKind {
    /// Ordinary code, which comes down to calls of the other kinds.
    Condition,
    /// `(left, right, tolerance)`, all F64: fails unless the two are equal, or differ by at most the tolerance.
    Closeness,
    /// Always fails.
    Failure,
}

/// An assertion that can fail in a shader, whose last parameter is then a *report*: a buffer of zeros.
/// The first thread to fail fills it with 1, the assertion's position, its global id, and values.
#[derive(Clone, Debug)]
pub struct Assertion {
    pub shader: FunctionId,
    pub span: Span,
    /// `()`: host code that panics with the reported values. None if a report cannot hold them.
    pub message: Option<FunctionId>,
}

impl Assertion {
    /// The name of that parameter.
    pub const REPORT: &str = "failed_assertion";
    /// Its length, in I32s.
    pub const WORDS: u32 = 256;
    pub const FIRST_VALUE: u32 = 5;
}

impl Module {
    pub fn intern_shape(&mut self, shape: Shape) -> ShapeId {
        ShapeId(self.shapes.insert_full(shape).0 as u32)
    }

    pub fn shape(&self, id: ShapeId) -> &Shape {
        &self.shapes[id.0 as usize]
    }

    /// A module with the same shapes under the same ids, and nothing else.
    pub fn shapes_only(&self) -> Self {
        Self { shapes: self.shapes.clone(), ..Self::default() }
    }

    pub fn intern_heap_layout(&mut self, layout: HeapLayout) -> HeapLayoutId {
        HeapLayoutId(self.heap_layouts.insert_full(layout).0 as u32)
    }

    pub fn heap_layout(&self, id: HeapLayoutId) -> &HeapLayout {
        &self.heap_layouts[id.0 as usize]
    }

    pub fn heap_layouts(&self) -> impl Iterator<Item = (HeapLayoutId, &HeapLayout)> {
        (0..).map(HeapLayoutId).zip(&self.heap_layouts)
    }

    /// `shaders` without the library's, which only the library's own host code dispatches.
    pub fn user_shaders(&self) -> impl Iterator<Item = &Shader> {
        self.shaders.iter().filter(|shader| self.is_users(shader))
    }

    pub fn is_users(&self, shader: &Shader) -> bool {
        self.functions[shader.function].origin == Origin::User
    }

    /// The kind of assertion that `inst` calls, if any.
    pub fn assertion(&self, inst: &Inst) -> Option<AssertionKind> {
        let Op::Call(callee) = inst.op else { return None };
        self.functions[callee].assertion
    }

    /// Whether its last parameter is the report of an [`Assertion`].
    pub fn has_report(&self, shader: &Shader) -> bool {
        self.assertions.iter().any(|assertion| assertion.shader == shader.function)
    }

    /// The functions that the runtime calls on the host.
    pub fn host_roots(&self) -> impl Iterator<Item = FunctionId> {
        self.initializer.into_iter().chain(self.main).chain(self.tests.iter().map(|&(test, _)| test))
    }

    /// The functions that `function` calls, differentiates or takes the address of, and its custom
    /// derivatives. One may be listed more than once.
    pub fn references(&self, function: FunctionId) -> Vec<FunctionId> {
        let function = &self.functions[function];
        let mut found = Vec::new();
        walk(&function.body.insts, &mut |inst| match &inst.op {
            Op::Call(callee) | Op::FunctionAddress(callee) => found.push(*callee),
            Op::Differentiate(request) => found.push(request.function),
            _ => {}
        });
        if let Differentiability::Marked(derivatives) = &function.differentiability {
            found.extend(derivatives.forward.iter().chain(&derivatives.backward));
        }
        found
    }

    /// `roots` and all that they refer to. Outside of cycles, a function follows those it refers to.
    pub fn reachable(&self, roots: impl IntoIterator<Item = FunctionId>) -> Vec<FunctionId> {
        let mut order = Vec::new();
        let mut seen = FxHashSet::default();
        let mut stack: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
        stack.reverse();
        while let Some((function, expanded)) = stack.pop() {
            if expanded {
                order.push(function);
            } else if seen.insert(function) {
                stack.push((function, true));
                stack.extend(self.references(function).into_iter().rev().map(|next| (next, false)));
            }
        }
        order
    }
}

/// One leaf of a top-level variable.
#[derive(Clone, Debug)]
pub struct Global {
    pub name: String,
    pub place: Place,
}

/// A `@compute` function. Nothing calls it.
#[derive(Clone, Debug)]
pub struct Shader {
    /// Unique in the module.
    pub name: String,
    /// Takes the leaves of `params`, in order, and returns nothing. It never writes to a parameter's
    /// place.
    pub function: FunctionId,
    pub workgroup_size: [u32; 3],
    pub params: Vec<ShaderParam>,
    /// The declared parameters that are several of `params`, by name.
    pub bundles: Vec<(String, Bundle)>,
    /// `None` for a shader with no `@gpu_targets`, which is built for every target.
    pub targets: Option<Vec<Target>>,
    /// Whether it is marked `@differentiable`, so that a tape may reverse it.
    pub is_differentiable: bool,
    /// Whether the compiler made it to reverse another.
    pub is_reverse: bool,
}

impl Shader {
    /// One that is built for every target, and is not differentiable.
    pub fn new(name: &str, function: FunctionId, workgroup_size: [u32; 3], params: Vec<ShaderParam>) -> Self {
        Self {
            name: name.into(),
            function,
            workgroup_size,
            params,
            bundles: Vec::new(),
            targets: None,
            is_differentiable: false,
            is_reverse: false,
        }
    }

    /// Where one of `params` starts among the parameters of its function.
    pub fn first_leaf(&self, module: &Module, param: usize) -> usize {
        let leaves = |param: &ShaderParam| match param.kind {
            ShaderParamKind::Buffer { .. } => 1,
            ShaderParamKind::Value(shape) => module.shape(shape).leaves().len(),
        };
        self.params[..param].iter().map(leaves).sum()
    }

    pub fn is_built_for(&self, target: Target) -> bool {
        self.targets.as_ref().is_none_or(|targets| targets.contains(&target))
    }
}

#[derive(Clone, Debug)]
pub struct ShaderParam {
    pub name: String,
    pub span: Span,
    pub kind: ShaderParamKind,
    /// Set for the buffer of a packed layer.
    pub layer: Option<LayerShape>,
}

#[derive(Clone, Copy, Debug)]
pub enum ShaderParamKind {
    /// One parameter of the function.
    Buffer { element: ShapeId, readonly: bool },
    /// One parameter for each leaf: a place if the leaf has dimensions, else a scalar.
    Value(ShapeId),
}

/// The numbers are those of `GpuTarget`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    Dx12 = 1,
    Vulkan = 3,
    Metal = 4,
    Cuda = 5,
    WebGpu = 6,
}

/// Whether a value that carries a derivative may be passed to a function.
#[derive(Clone, Debug)]
pub enum Differentiability {
    /// No: a user's function without `@differentiable`.
    Unmarked,
    /// Yes: a function with `@differentiable`.
    Marked(Derivatives),
    /// If its body allows: library functions, constructors and generated code.
    Inferred,
    /// It may not be called from a differentiable function at all, outside `detach`: `floor` and its
    /// kin, whose derivative is zero wherever it exists.
    Refused,
}

#[derive(Clone, Debug, Default)]
pub struct Derivatives {
    /// One for each parameter.
    pub roles: Vec<Role>,
    /// `@custom_forward`, adapted to the operands and results of `Mode::Forward`.
    pub forward: Option<FunctionId>,
    /// `@custom_derivative`, adapted to the operands of `Mode::Backward`. It returns the gradients
    /// of the scalar inputs only, and does not touch the places of outputs.
    pub backward: Option<FunctionId>,
}

/// The part that a parameter plays in a derivative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It has no derivative: it is `@no_diff`, or a leaf with no float in it.
    Constant,
    /// A float, a place of floats (a fixed array, or a `ref` parameter) or a buffer.
    Input,
    /// A place of floats that the function fills with a leaf of its result.
    Output,
}
