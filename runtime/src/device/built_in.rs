//! The runtime's own shaders, which it writes as IR.

use super::{Buffer, Device, GpuError, Grid, Launch, lock};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    Axis, Binary, Builder, Builtin, Compare, Function, Item, LayerShape, Module, Op, Place, Scalar, Shader,
    ShaderParam, ShaderParamKind, Shape, Type, Value,
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const THREADS: u32 = 64;

/// By name, the element of the first buffer, and the layer if there is one.
pub(super) type Cache = FxHashMap<(&'static str, Shape, Option<LayerShape>), Arc<Module>>;

/// A dispatch of such a shader. Its code may depend only on `name`, `layer` and the element of its first buffer.
pub(crate) struct BuiltIn {
    pub name: &'static str,
    pub layer: Option<LayerShape>,
    pub threads: usize,
    pub buffers: Vec<Buffer>,
}

/// A shader that is being written.
pub(crate) struct Writer {
    pub builder: Builder,
    module: Module,
    params: Vec<ShaderParam>,
}

impl Device {
    /// `write` is called only the first time. Any plain arguments of the launch are zero.
    pub(crate) fn built_in(
        &self,
        call: BuiltIn,
        write: impl FnOnce(&mut Writer),
    ) -> Result<Launch, GpuError> {
        let BuiltIn { name, layer, threads, buffers } = call;
        let module = lock(&self.0.built_ins)
            .entry((name, buffers[0].element().clone(), layer))
            .or_insert_with(|| Arc::new(module(name, write)))
            .clone();
        let values = vec![0; self.contract(&module, 0)?.layout.stride as usize];
        let grid = Grid::Groups([(threads as u32).div_ceil(THREADS), 1, 1]);
        Ok(Launch { module, shader: 0, grid, buffers, values })
    }

    /// A built-in shader with a thread for each element of its first buffer.
    pub(crate) fn for_elements(
        &self,
        name: &'static str,
        buffers: &[&Buffer],
        write: impl FnOnce(&mut Writer),
    ) -> Result<Launch, GpuError> {
        let (threads, buffers) = (buffers[0].len(), buffers.iter().copied().cloned().collect());
        self.built_in(BuiltIn { name, layer: None, threads, buffers }, write)
    }

    /// Adds each float of `terms` to its cell of `sums`.
    pub(crate) fn addition(&self, sums: &Buffer, terms: &Buffer) -> Result<Launch, GpuError> {
        self.addition_of("add_floats", Scalar::is_float, sums, terms)
    }

    /// The same for the scalars that `is_added` picks, under a `name` of its own.
    pub(super) fn addition_of(
        &self,
        name: &'static str,
        is_added: fn(Scalar) -> bool,
        sums: &Buffer,
        terms: &Buffer,
    ) -> Result<Launch, GpuError> {
        let element = sums.element();
        self.for_elements(name, &[sums, terms], |shader| {
            let (sums, terms) = (shader.output("sums", element), shader.input("terms", element));
            shader.for_cells(sums, element, is_added, |b, cell| {
                let (old, term) = (cell.load(b, sums), cell.load(b, terms));
                let (sum, changes) =
                    (b.binary(Binary::Add, old, term), b.compare_with(Compare::NotEqual, term, 0.0));
                b.when(changes, |b| cell.store(b, sums, sum));
            });
        })
    }
}

pub(crate) fn module(name: &str, write: impl FnOnce(&mut Writer)) -> Module {
    let builder = Builder::new(Function::new(name, Span::default(), Origin::Library));
    let mut writer = Writer { builder, module: Module::default(), params: Vec::new() };
    write(&mut writer);
    let Writer { builder, mut module, params } = writer;
    let function = module.functions.alloc(builder.finish(Vec::new()));
    module.shaders.push(Shader::new(name, function, [THREADS, 1, 1], params));
    module
}

impl Writer {
    pub fn input(&mut self, name: &str, element: &Shape) -> Value {
        self.buffer(name, element, true)
    }

    pub fn output(&mut self, name: &str, element: &Shape) -> Value {
        self.buffer(name, element, false)
    }

    pub fn integers(&mut self, name: &str, len: u32) -> Value {
        let shape = self.module.intern_shape(Shape::Array(Shape::Scalar(Scalar::I32).into(), len));
        self.param(name, ShaderParamKind::Value(shape), Place { item: Scalar::I32.into(), len }.into())
    }

    pub fn integer(&mut self, name: &str) -> Value {
        let shape = self.module.intern_shape(Shape::Scalar(Scalar::I32));
        self.param(name, ShaderParamKind::Value(shape), Type::I32)
    }

    fn buffer(&mut self, name: &str, element: &Shape, readonly: bool) -> Value {
        let element = self.module.intern_shape(element.clone());
        self.param(name, ShaderParamKind::Buffer { element, readonly }, Item::Buffer(element).into())
    }

    fn param(&mut self, name: &str, kind: ShaderParamKind, ty: Type) -> Value {
        self.params.push(ShaderParam { name: name.into(), span: Span::default(), kind, layer: None });
        self.builder.param(ty)
    }

    /// Runs `body` on each `wanted` scalar of the thread's element of `buffer`, if it has one.
    pub fn for_cells(
        &mut self,
        buffer: Value,
        element: &Shape,
        wanted: fn(Scalar) -> bool,
        body: impl Fn(&mut Builder, Cell),
    ) {
        let b = &mut self.builder;
        let (thread, len) =
            (b.builtin(Builtin::GlobalId(Axis::X)), b.value(Op::BufferLength, &[buffer], Type::I32));
        let exists = b.compare(Compare::Less, thread, len);
        b.when(exists, |b| {
            for (leaf, layout) in (0..).zip(element.leaves()).filter(|(_, layout)| wanted(layout.scalar)) {
                let scalar = layout.scalar;
                b.for_each_cell(layout.cells(), |b, cell| {
                    body(b, Cell { element: thread, leaf, cell, scalar })
                });
            }
        });
    }
}

/// Where one scalar lies, in any buffer of one type.
pub(crate) struct Cell {
    element: Value,
    leaf: u32,
    cell: Value,
    scalar: Scalar,
}

impl Cell {
    pub fn load(&self, b: &mut Builder, buffer: Value) -> Value {
        b.value(
            Op::BufferLoad { leaf: self.leaf, in_range: false },
            &[buffer, self.element, self.cell],
            self.scalar,
        )
    }

    pub fn store(&self, b: &mut Builder, buffer: Value, value: Value) {
        b.emit(
            Op::BufferStore { leaf: self.leaf, in_range: false },
            &[buffer, self.element, self.cell, value],
            &[],
        );
    }
}
