//! The shaders that move one field between a caller's array and a buffer of whole elements, with their padding.

use crate::operation::lock;
use crate::ports::Field;
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    Axis, Binary, Builder, Builtin, Compare, Function, Item, Module, Op, Shader, ShaderParam,
    ShaderParamKind, Shape, Type,
};
use dreamc_runtime::device::{Buffer, Device, GpuError, Grid, Launch, Work};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};

const THREADS: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    ToBuffer,
    ToArray,
}

/// By the buffer's element, and the field's first leaf.
#[derive(Default)]
pub(super) struct Movers(Mutex<FxHashMap<(Shape, usize, Direction), Arc<Module>>>);

impl Movers {
    /// Each element of `array` has the numbers of `field` in one element of `buffer`.
    pub fn work(
        &self,
        device: &Device,
        field: &Field,
        [buffer, array]: [Buffer; 2],
        direction: Direction,
    ) -> Result<Work, GpuError> {
        let module = lock(&self.0)
            .entry((buffer.element().clone(), field.first_leaf, direction))
            .or_insert_with(|| Arc::new(mover([buffer.element(), array.element()], field, direction)))
            .clone();
        let values = vec![0; device.contract(&module, 0)?.layout.stride as usize];
        let grid = Grid::Groups([(buffer.len() as u32).div_ceil(THREADS), 1, 1]);
        Ok(Work::Launch(Launch { module, shader: 0, grid, buffers: vec![buffer, array], values }))
    }
}

fn mover(elements: [&Shape; 2], field: &Field, direction: Direction) -> Module {
    let (mut module, span, name) = (Module::default(), Span::default(), "move_field");
    let mut b = Builder::new(Function::new(name, span, Origin::Library));
    let source = usize::from(direction == Direction::ToBuffer);
    let mut params = Vec::new();
    let buffers = [("elements", elements[0]), ("field", elements[1])].map(|(name, element)| {
        let element = module.intern_shape(element.clone());
        let kind = ShaderParamKind::Buffer { element, readonly: params.len() == source };
        params.push(ShaderParam { name: name.into(), span, kind, layer: None });
        b.param(Item::Buffer(element))
    });

    let (thread, length) =
        (b.builtin(Builtin::GlobalId(Axis::X)), b.value(Op::BufferLength, &buffers[..1], Type::I32));
    let exists = b.compare(Compare::Less, thread, length);
    b.when(exists, |b| {
        for ((leaf, found), &offset) in
            (0..).zip(elements[0].leaves()).skip(field.first_leaf).zip(&field.offsets)
        {
            b.for_each_cell(found.cells(), |b, cell| {
                let first = b.binary_with(Binary::Multiply, cell, field.offsets.len() as f64);
                let ends = [(leaf, cell), (0, b.binary_with(Binary::Add, first, offset.into()))];
                let (leaf, cell) = ends[source];
                let number = b.value(
                    Op::BufferLoad { leaf, in_range: false },
                    &[buffers[source], thread, cell],
                    found.scalar,
                );
                let (leaf, cell) = ends[1 - source];
                b.emit(
                    Op::BufferStore { leaf, in_range: false },
                    &[buffers[1 - source], thread, cell, number],
                    &[],
                );
            });
        }
    });
    let function = module.functions.alloc(b.finish(Vec::new()));
    module.shaders.push(Shader::new(name, function, [THREADS, 1, 1], params));
    module
}
