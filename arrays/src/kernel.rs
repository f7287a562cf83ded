//! Compiles an operation for one way in which its arrays are laid out.

use crate::adapter::{adapter, derivative};
use crate::batch::Reach;
use crate::derivatives::Derivation;
use crate::operation::lock;
use crate::ports::{At, Field, Slot};
use crate::{Error, Operation, library, split, wrapper};
use dreamc_autodiff::{Gradients, Log, Wanted, forward_shader, reverse_shader};
use dreamc_diagnostics::{Diagnostic, Origin};
use dreamc_driver::Options;
use dreamc_ir::{Differentiability, Function, LayerShape, Module, Role, Scalar, Shape, any_inst};
use dreamc_plan::Contract;
use rustc_hash::FxHashSet;
use std::sync::{Arc, OnceLock};

/// All that a kernel assumes about its arrays.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub inputs: Vec<Reach>,
    pub outputs: Vec<Reach>,
    /// How many a strided array has.
    pub axes: usize,
    /// For the reverse of a shader, the axes along which the grid has several threads.
    pub spans: [bool; 3],
}

impl Variant {
    pub fn reach(&self, port: At) -> Reach {
        match port {
            At::Input(number) => self.inputs[number],
            At::Output(number) => self.outputs[number],
        }
    }
}

/// What a call passes for one parameter of a shader.
#[derive(Clone)]
pub(crate) enum Argument {
    /// A buffer of these elements, made of the arrays that hold its fields.
    Elements(Shape, Vec<Field>),
    /// A layer, which is first packed from its weights and biases.
    Packed {
        ports: [usize; 2],
        scalar: Scalar,
        shape: LayerShape,
    },
    Numbers(usize),
    /// The size of the batch, that of one axis, and an array's stride along one.
    Count,
    Size(usize),
    Stride(At, usize),
    Log,
    /// Where a thread tells of a false assertion.
    Report,
}

impl Argument {
    fn is_buffer(&self) -> bool {
        matches!(self, Self::Elements(..) | Self::Packed { .. } | Self::Log)
    }

    /// The buffers that hold its derivatives.
    fn shadows(&self, derivation: &Derivation) -> Vec<Self> {
        let slots = match self {
            Self::Elements(element, fields) => vec![derivation.shadow_of_buffer(element, fields)],
            Self::Packed { ports, .. } => ports.map(|port| derivation.shadow_of_layer(port)).into(),
            _ => Vec::new(),
        };
        let buffer = |slot| {
            if let Slot::Buffer(element, fields) = slot {
                Some(Self::Elements(element, fields))
            } else {
                None
            }
        };
        slots.into_iter().flatten().filter_map(buffer).collect()
    }
}

/// One shader of a kernel's module.
pub(crate) struct Pass {
    pub arguments: Vec<Argument>,
    pub contract: Contract,
}

pub(crate) struct Kernel {
    pub module: Arc<Module>,
    /// One for each shader. A second one fills the log.
    pub passes: Vec<Pass>,
    pub log: Option<Log>,
}

impl Operation {
    /// It is compiled once, and meanwhile other variants can be used.
    pub(crate) fn kernel(&self, variant: Variant) -> Arc<OnceLock<Result<Kernel, Error>>> {
        if let Some(known) = lock(&self.kernels).get(&variant).filter(|known| known.get().is_some()) {
            return known.clone();
        }
        let cell = lock(&self.kernels).entry(variant.clone()).or_default().clone();
        cell.get_or_init(|| self.source.library.compiling(|| self.compile(&variant)));
        cell
    }

    /// A shader's plain arguments are constants, unless one of its `derivations` says otherwise.
    fn vary_plain_arguments(&self, module: &mut Module, derivations: &[Derivation]) {
        let Differentiability::Marked(marks) = &mut module.functions[self.source.function].differentiability
        else {
            return;
        };
        for (slot, to) in &self.source.slots {
            if matches!(*slot, Slot::Data(port) if derivations.iter().any(|derivation| derivation.shadow(port).is_some()))
            {
                marks.roles[to.first_leaf..][..to.offsets.len()].fill(Role::Input);
            }
        }
    }

    fn compile(&self, variant: &Variant) -> Result<Kernel, Vec<Diagnostic>> {
        let mut module = self.source.library.lowered.clone();
        let mut function = adapter(&mut module, &self.source);
        let (of_function, of_shader) =
            self.derivations.split_at(if self.source.shader.is_some() { 0 } else { self.derivations.len() });
        for derivation in of_function {
            function = derivative(&mut module, function, derivation);
        }
        self.vary_plain_arguments(&mut module, of_shader);
        let (shader, mut arguments) = wrapper::wrapper(&mut module, self, function, variant);
        keep_only(&mut module, shader);
        // The call that a backward pass reverses has tested them already.
        if of_shader.is_empty() && !of_function.iter().any(|it| it.is_backward) && asserts(&module) {
            let wrapper = module.shaders[0].function;
            module.functions[wrapper].origin = Origin::User;
        }
        library::finish(&mut module, &Options::for_shaders())?;

        arguments.extend(module.has_report(&module.shaders[0]).then_some(Argument::Report));
        let (mut log, mut logging) = (None, None);
        for derivation in of_shader {
            let shadows: Vec<Vec<Argument>> =
                arguments.iter().filter(|it| it.is_buffer()).map(|it| it.shadows(derivation)).collect();
            let varied = shadows.iter().map(|shadows| !shadows.is_empty());
            if derivation.is_backward {
                let gradients =
                    varied.map(|varied| if varied { Gradients::Own } else { Gradients::None }).collect();
                let wanted = Wanted { gradients, aliases: Vec::new(), axes: variant.spans };
                let reverse = reverse_shader(&module, 0, &wanted).map_err(|error| vec![error])?;
                logging = reverse.log.map(|_| [&arguments[..], &[Argument::Log]].concat());
                (module, log) = (reverse.module, reverse.log);
            } else {
                module =
                    forward_shader(&module, 0, &varied.collect::<Vec<_>>()).map_err(|error| vec![error])?;
            }
            arguments.extend(shadows.into_iter().flatten().chain(log.map(|_| Argument::Log)));
        }

        let passes = [arguments].into_iter().chain(logging).enumerate().map(|(shader, arguments)| {
            let arguments = split::split_buffers(&mut module, shader, self, arguments);
            Ok(Pass {
                arguments,
                contract: Contract::of(&module, &module.shaders[shader]).map_err(|error| vec![error])?,
            })
        });
        let passes = passes.collect::<Result<_, Vec<Diagnostic>>>()?;
        Ok(Kernel { module: Arc::new(module), passes, log })
    }
}

fn asserts(module: &Module) -> bool {
    module.functions.values().any(|it| any_inst(&it.body.insts, |inst| module.assertion(inst).is_some()))
}

/// Leaves nothing in `module` but `shader` and what it reaches.
fn keep_only(module: &mut Module, shader: dreamc_ir::Shader) {
    let reached = FxHashSet::from_iter(module.reachable([shader.function]));
    for (_, function) in module.functions.iter_mut().filter(|(id, _)| !reached.contains(id)) {
        *function = Function::new("", function.span, Origin::Library);
    }
    (module.shaders, module.initializer, module.main, module.tests) = (vec![shader], None, None, Vec::new());
}
