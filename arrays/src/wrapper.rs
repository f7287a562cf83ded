//! The shader that feeds an operation's function from arrays, and writes out what it gives.

use crate::Operation;
use crate::batch::Reach;
use crate::kernel::{Argument, Variant};
use crate::ports::{At, Field, Slot};
use dreamc_diagnostics::Origin;
use dreamc_ir::{
    AtomicOp, Axis, Binary, Builder, Builtin, Compare, Derivatives, Differentiability, Function, FunctionId,
    Item, Module, Op, Role, Scalar, Shader, ShaderParam, ShaderParamKind, Shape, Type, Value,
};

/// For a mapped function. A plan merges small workgroups.
pub(crate) const THREADS: u32 = 64;

/// Gives the shader, and what to pass for each of its parameters.
pub(crate) fn wrapper(
    module: &mut Module,
    operation: &Operation,
    function: FunctionId,
    variant: &Variant,
) -> (Shader, Vec<Argument>) {
    let (source, span) = (&operation.source, module.functions[function].span);
    let original = source.shader.map(|shader| module.shaders[shader].clone());
    let types: Vec<Type> = module.functions[function].param_types().collect();
    let b = Builder::new(Function::new(&source.name, span, Origin::Library));
    let mut it = Wrapper {
        module,
        operation,
        variant,
        b,
        params: Vec::new(),
        arguments: Vec::new(),
        positions: Vec::new(),
    };
    let thread = it.b.builtin(Builtin::GlobalId(Axis::X));
    if original.is_some() {
        it.call(function, &types, thread);
    } else {
        let count = it.integer("count", Argument::Count);
        let exists = it.b.compare(Compare::Less, thread, count);
        it.b.open();
        it.locate(thread);
        it.call(function, &types, thread);
        let body = it.b.close(Vec::new(), Vec::new());
        it.b.emit_if(exists, body, Default::default());
    }

    let Wrapper { module, mut b, params, arguments, .. } = it;
    let is_differentiable = original.as_ref().is_some_and(|shader| shader.is_differentiable);
    if is_differentiable {
        let roles = b
            .param_types()
            .map(|ty| if ty.as_buffer().is_some() { Role::Input } else { Role::Constant })
            .collect();
        b.differentiability = Differentiability::Marked(Derivatives { roles, ..Derivatives::default() });
    }
    let shader = Shader {
        name: source.name.clone(),
        function: module.functions.alloc(b.finish(Vec::new())),
        workgroup_size: original.as_ref().map_or([THREADS, 1, 1], |shader| shader.workgroup_size),
        params,
        bundles: Vec::new(),
        targets: original.and_then(|shader| shader.targets),
        is_differentiable,
        is_reverse: false,
    };
    (shader, arguments)
}

struct Wrapper<'a> {
    module: &'a mut Module,
    operation: &'a Operation,
    variant: &'a Variant,
    b: Builder,
    params: Vec<ShaderParam>,
    arguments: Vec<Argument>,
    /// The thread's position along each axis, if an array is strided.
    positions: Vec<Value>,
}

/// Where a thread's numbers lie in a buffer: at cells of an element, or else at elements from this one on.
struct Located {
    buffer: Value,
    element: Value,
    by_cells: bool,
}

impl Wrapper<'_> {
    fn param(&mut self, name: &str, kind: ShaderParamKind, ty: impl Into<Type>, argument: Argument) -> Value {
        let layer = if let Argument::Packed { shape, .. } = argument { Some(shape) } else { None };
        self.params.push(ShaderParam { name: name.into(), span: self.b.span, kind, layer });
        self.arguments.push(argument);
        self.b.param(ty)
    }

    fn integer(&mut self, name: &str, argument: Argument) -> Value {
        let kind = ShaderParamKind::Value(self.module.intern_shape(Shape::Scalar(Scalar::I32)));
        self.param(name, kind, Type::I32, argument)
    }

    fn buffer(&mut self, at: At, element: Shape, argument: Argument) -> Value {
        let (port, element) = (self.operation.port(at), self.module.intern_shape(element));
        let source = &self.operation.source;
        let is_written = match at {
            At::Input(input) => {
                source.inputs.get(input).is_some_and(|port| port.kind == crate::Kind::Written)
            }
            At::Output(_) => true,
        };
        self.param(
            &port.name,
            ShaderParamKind::Buffer { element, readonly: !is_written },
            Item::Buffer(element),
            argument,
        )
    }

    fn locate(&mut self, thread: Value) {
        let mut rest = thread;
        for axis in (1..self.variant.axes).rev() {
            let size = self.integer("size", Argument::Size(axis));
            self.positions.insert(0, self.b.binary(Binary::Remainder, rest, size));
            rest = self.b.binary(Binary::Divide, rest, size);
        }
        self.positions.insert(0, rest);
    }

    fn call(&mut self, function: FunctionId, types: &[Type], thread: Value) {
        let (mut args, mut outputs) = (Vec::<Value>::new(), Vec::new());
        let mut layers: Vec<(usize, Value)> = Vec::new();
        for (slot, ty) in self.operation.slots.iter().zip(types) {
            args.push(match (slot, ty.as_place()) {
                (Slot::Buffer(element, fields), _) => self.buffer(
                    fields[0].port,
                    element.clone(),
                    Argument::Elements(element.clone(), fields.clone()),
                ),
                (&Slot::Layer { ports, scalar, shape, .. }, _) => {
                    match layers.iter().find(|layer| layer.0 == ports[0]) {
                        Some(&(_, packed)) => packed,
                        None => {
                            let packed = self.buffer(
                                At::Input(ports[0]),
                                Shape::Scalar(scalar),
                                Argument::Packed { ports, scalar, shape },
                            );
                            layers.push_mut((ports[0], packed)).1
                        }
                    }
                }
                (_, place) => {
                    let place = place.expect("numbers are passed in a place");
                    let own = self.b.local(place.item, place.len);
                    match *slot {
                        Slot::Data(at @ At::Input(_)) => self.load(at, own, thread),
                        Slot::Data(at) => outputs.push((at, own)),
                        _ => {}
                    }
                    own
                }
            });
        }
        self.b.emit(Op::Call(function), &args, &[]);
        outputs.into_iter().for_each(|(at, own)| self.store(at, own, thread));
    }

    fn located(&mut self, at: At, thread: Value) -> Located {
        let (port, reach) = (self.operation.port(at), self.variant.reach(at));
        let element = if reach == Reach::Strided { Shape::Scalar(port.scalar) } else { port.element() };
        let field = Field { port: at, first_leaf: 0, offsets: vec![0] };
        let buffer = self.buffer(at, element.clone(), Argument::Elements(element, vec![field]));
        let mut element = if reach == Reach::Dense { thread } else { self.b.i32(0) };
        for axis in (0..self.variant.axes).filter(|_| reach == Reach::Strided) {
            let stride = self.integer("stride", Argument::Stride(at, axis));
            let offset = self.b.binary(Binary::Multiply, self.positions[axis], stride);
            element = self.b.binary(Binary::Add, element, offset);
        }
        Located { buffer, element, by_cells: reach != Reach::Strided }
    }

    fn load(&mut self, at: At, own: Value, thread: Value) {
        let (port, len) = (self.operation.port(at), self.b.place_type(own).len);
        let scalar = Type::Item(self.b.ty(own).item()).as_scalar().expect("numbers");
        if let (At::Input(input), Reach::Numbers) = (at, self.variant.reach(at)) {
            let kind = ShaderParamKind::Value(self.module.intern_shape(port.element()));
            let ty = if len == 1 {
                Type::from(port.scalar)
            } else {
                dreamc_ir::Place { item: port.scalar.into(), len }.into()
            };
            let given = self.param(&port.name, kind, ty, Argument::Numbers(input));
            return self.b.for_each_cell(len, |b, cell| {
                let value = if len == 1 { given } else { b.load(given, cell) };
                let value = b.convert(value, scalar);
                b.store(own, cell, value);
            });
        }
        let located = self.located(at, thread);
        self.b.for_each_cell(len, |b, cell| {
            let address = located.address(b, cell);
            let value = b.value(Op::BufferLoad { leaf: 0, in_range: false }, &address, port.scalar);
            let value = b.convert(value, scalar);
            b.store(own, cell, value);
        });
    }

    /// The gradient of what was broadcast is the sum of the threads'.
    fn store(&mut self, at: At, own: Value, thread: Value) {
        let (scalar, is_own) = (self.operation.port(at).scalar, self.variant.reach(at) == Reach::Dense);
        let located = self.located(at, thread);
        self.b.for_each_cell(self.b.place_type(own).len, |b, cell| {
            let (address, value) = (located.address(b, cell), b.load(own, cell));
            let args = [&address[..], &[b.convert(value, scalar)]].concat();
            match is_own {
                true => b.emit(Op::BufferStore { leaf: 0, in_range: false }, &args, &[]),
                false => b.emit(
                    Op::Atomic { op: AtomicOp::Add, leaf: 0, in_range: false },
                    &args,
                    &[scalar.into()],
                ),
            };
        });
    }
}

impl Located {
    fn address(&self, b: &mut Builder, cell: Value) -> [Value; 3] {
        match self.by_cells {
            true => [self.buffer, self.element, cell],
            false => [self.buffer, b.binary(Binary::Add, self.element, cell), b.i32(0)],
        }
    }
}
