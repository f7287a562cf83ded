//! Says, in the user's terms, why an instruction cannot run on one side.

use dreamc_ir::{Function, HeapLayout, Inst, Item, Module, Op, Placement, Scalar, any_inst};

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Obstacle {
    // In a shader.
    Strings,
    Arrays,
    Classes,
    FunctionValues,
    Global(String),
    Bytes,
    Regrouping,
    Runtime,
    // On the host.
    BufferAccess,
    BufferGradients,
    Threads(&'static str),
}

impl Obstacle {
    pub fn in_shader(module: &Module, function: &Function, inst: &Inst) -> Option<Self> {
        if function.placement(inst) != Placement::HostOnly {
            let is_narrow =
                |&value| matches!(function.ty(value).item(), Item::Scalar(Scalar::I8 | Scalar::U8));
            return inst.results.iter().any(is_narrow).then_some(Self::Bytes);
        }
        let is_text = |layout| *module.heap_layout(layout) == HeapLayout::text();
        let uses = |test: &dyn Fn(&Inst) -> bool| any_inst(&function.body.insts, test);
        // A lambda keeps its variables in objects that look like instances of a class.
        let keeps_lambda = |function: &Function| {
            any_inst(&function.body.insts, |it| matches!(it.op, Op::FunctionAddress(_)))
        };
        let instance = || {
            let callees = module.reachable(function.callees());
            match keeps_lambda(function) || callees.iter().any(|&it| keeps_lambda(&module.functions[it])) {
                true => Self::FunctionValues,
                false => Self::Classes,
            }
        };
        Some(match inst.op {
            Op::Text(_) => Self::Strings,
            Op::New(layout) | Op::Element { layout, .. } if is_text(layout) => Self::Strings,
            Op::New(_)
                if function.integer(inst.args[0]) == Some(1)
                    && !uses(&|other| matches!(other.op, Op::Element { .. })) =>
            {
                instance()
            }
            Op::New(_) | Op::Element { .. } | Op::Length => Self::Arrays,
            Op::Field { .. } => instance(),
            Op::FunctionAddress(_) | Op::CallIndirect => Self::FunctionValues,
            Op::Global(global) => Self::Global(module.globals[global].name.clone()),
            Op::Host(ref name) if &**name == "gpu_buffer_regrouped" => Self::Regrouping,
            _ => Self::Runtime,
        })
    }

    pub fn on_host(function: &Function, inst: &Inst) -> Option<Self> {
        (function.placement(inst) == Placement::ShaderOnly).then_some(match inst.op {
            Op::BufferLoad { .. } | Op::BufferStore { .. } => Self::BufferAccess,
            Op::PairBuffers => Self::BufferGradients,
            Op::Texture(_) => Self::Threads("the texels of a texture"),
            Op::Atomic { .. } => Self::Threads("atomics"),
            Op::Barrier(_) => Self::Threads("barriers"),
            Op::WorkgroupArray { .. } => Self::Threads("workgroup arrays"),
            Op::Layer(..) => Self::Threads("layers"),
            Op::Tile(_) => Self::Threads("cooperative matrices"),
            Op::Subgroup(_) => Self::Threads("subgroup operations"),
            _ => Self::Threads("the ids of threads and workgroups"),
        })
    }

    /// What cannot be used, and what to do about it.
    pub fn describe(&self) -> (String, &'static str) {
        let (what, help) = match self {
            Self::Strings => ("strings", "write numbers to a buffer, and format them on the host"),
            Self::Arrays => (
                "a `T[]` array",
                "give it a fixed size with the type `[T; N]`, as in `let cells: [float; 8] = [0.0f; 8];`",
            ),
            Self::Classes => ("classes", "use a struct, and pass it by `ref` to change it"),
            Self::FunctionValues => (
                "a function that is not known while compiling",
                "pass a function's name or a lambda, through parameters and variables that are never assigned",
            ),
            Self::Global(name) => {
                let what = format!("the top-level variable `{name}`");
                return (
                    what,
                    "declare it `const`, with a type `[T; N]` if it is an array; or pass it to the shader",
                );
            }
            Self::Bytes => ("`byte`", "use `uint`; four bytes can be packed into one with shifts"),
            Self::Regrouping => (
                "a plain buffer as one of cooperative vectors",
                "take it as a `GpuBuffer<GpuCoopVec<T>>`, for which the host can pass the plain buffer",
            ),
            Self::Runtime => {
                ("this part of the library", "do it on the host, and pass the result to the shader")
            }
            Self::BufferAccess => {
                ("a buffer's elements", "copy them with `buffer.read().await` and `buffer.write(values)`")
            }
            Self::BufferGradients => ("a pair of buffers", "pair them inside a `@compute` function"),
            Self::Threads(what) => {
                (*what, "use it from a `@compute` function, or pass the value as a parameter")
            }
        };
        (what.to_owned(), help)
    }
}
