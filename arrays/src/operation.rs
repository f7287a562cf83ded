//! Operations, and what a caller needs to know about them before they run.

use crate::derivatives::Derivation;
use crate::kernel::{Kernel, Variant};
use crate::ports::{At, Destination, Layout, Slot};
use crate::routine::Routine;
use crate::{Error, Library, Port, Tree};
use dreamc_driver::public::Signature;
use dreamc_ir::{Differentiability, FunctionId};
use dreamc_plan::Contract;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The most numbers of one port that go among a kernel's plain arguments.
const MOST_NUMBERS: u32 = 16;

/// Whether a derivative is in reverse, and which inputs and outputs take part.
type Request = (bool, Vec<bool>, Vec<bool>);
type LazyKernel = OnceLock<Result<Kernel, Error>>;

/// A public function, shader or routine.
pub struct Entry {
    /// One for each of its parameters. The numbers are the operation's inputs.
    pub parameters: Vec<Tree>,
    /// Of a function. The numbers are the operation's outputs.
    pub result: Option<Tree>,
    pub operation: Arc<Operation>,
}

pub struct Operation {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub(crate) source: Arc<Source>,
    /// What leads from the program's own function to it.
    pub(crate) derivations: Vec<Derivation>,
    /// For a function, the parameters of the last derivative. For a shader, those of the original.
    pub(crate) slots: Vec<Slot>,
    /// The inputs that vary together: the fields of one buffer, or the parts of a layer.
    pub(crate) groups: Vec<Vec<usize>>,
    /// Each input that is a buffer, with one that holds its tangents or seeds.
    pub(crate) pairs: Vec<(usize, usize)>,
    /// In the reverse of a shader: each input that the shader writes, with its seed.
    pub(crate) seeds: Vec<(usize, usize)>,
    /// The inputs that must be arrays on the device.
    pub(crate) arrays: Vec<bool>,
    pub(crate) derived: Mutex<FxHashMap<Request, Arc<Operation>>>,
    pub(crate) kernels: Mutex<FxHashMap<Variant, Arc<LazyKernel>>>,
}

/// What an operation shares with its derivatives.
pub(crate) struct Source {
    pub library: Arc<Library>,
    pub name: String,
    pub function: FunctionId,
    /// Its position among the module's shaders.
    pub shader: Option<usize>,
    pub routine: Option<Routine>,
    pub is_differentiable: bool,
    pub slots: Vec<(Slot, Destination)>,
    /// The leaves of its parameters. Those of its result follow.
    pub input_leaves: usize,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Entry {
    pub(crate) fn new(library: &Arc<Library>, name: &str, signature: &Signature) -> Result<Self, Error> {
        let refusal = |reason: &str| Error::uncallable(name, reason);
        let (module, function) = (&library.lowered, signature.function);
        let shader = module.shaders.iter().position(|shader| shader.function == function);
        if shader.is_none() && (signature.changes_buffers || signature.result.is_none()) {
            return Err(refusal(
                "a function must return its result; one that writes to buffers must be a `@compute` shader",
            ));
        }
        let is_differentiable =
            matches!(module.functions[function].differentiability, Differentiability::Marked(_));
        let mut layout =
            Layout { is_shader: shader.is_some(), is_mapped: shader.is_none(), ..Layout::default() };
        let parameters = signature.parameters.iter().map(|parameter| {
            layout.varies = is_differentiable && !parameter.is_no_diff;
            layout.add(&parameter.name, &parameter.form, 0)
        });
        let parameters = parameters.collect::<Result<_, _>>().map_err(|error| refusal(&error.to_string()))?;
        let input_leaves = layout.leaves;
        (layout.is_result, layout.varies) = (true, is_differentiable);
        let result = signature.result.as_ref().map(|form| layout.add("the result", form, 0)).transpose();
        let result = result.map_err(|error| refusal(&error.to_string()))?;
        if let Some(shader) = shader {
            let contract = Contract::of(&library.finished, &library.finished.shaders[shader]);
            mark_written(&mut layout, &contract.map_err(|error| library.refusal(&[error]))?);
        }

        let Layout { inputs, outputs, slots, .. } = layout;
        let (library, name) = (library.clone(), name.to_owned());
        let source = Source {
            library,
            name,
            function,
            shader,
            routine: None,
            is_differentiable,
            slots,
            input_leaves,
            inputs,
            outputs,
        };
        Ok(Self { parameters, result, operation: Operation::new(source) })
    }
}

/// A buffer that a shader really writes is an output too.
fn mark_written(layout: &mut Layout, contract: &Contract) {
    let is_buffer = |&slot: &usize| matches!(layout.slots[slot].0, Slot::Buffer(..) | Slot::Layer { .. });
    for (slot, usage) in
        Vec::from_iter((0..layout.slots.len()).filter(is_buffer)).into_iter().zip(&contract.buffers)
    {
        if usage.access.writes() {
            layout.mark_written(slot);
        }
    }
}

impl Operation {
    pub(crate) fn new(source: Source) -> Arc<Self> {
        let inputs_of = |slot: &Slot| Vec::from_iter(slot.ports().into_iter().filter_map(At::as_input));
        let is_data = |input| {
            source.slots.iter().any(|(slot, _)| matches!(slot, &Slot::Data(port) if port == At::Input(input)))
        };
        Arc::new(Self {
            inputs: source.inputs.clone(),
            outputs: source.outputs.clone(),
            derivations: Vec::new(),
            slots: source.slots.iter().map(|(slot, _)| slot.clone()).collect(),
            groups: source.slots.iter().map(|(slot, _)| inputs_of(slot)).collect(),
            pairs: Vec::new(),
            seeds: Vec::new(),
            arrays: (0..source.inputs.len())
                .map(|input| !is_data(input) || source.inputs[input].count() > MOST_NUMBERS)
                .collect(),
            derived: Mutex::default(),
            kernels: Mutex::default(),
            source: Arc::new(source),
        })
    }

    /// Whether an input may be given as [`crate::Value::Numbers`].
    pub fn takes_numbers(&self, input: usize) -> bool {
        !self.arrays[input]
    }

    pub fn name(&self) -> &str {
        &self.source.name
    }

    /// Whether it runs host code, so that its commands may differ between calls on the same arrays.
    pub fn is_routine(&self) -> bool {
        self.source.routine.is_some()
    }

    /// Of a shader. A function has none.
    pub fn workgroup_size(&self) -> Option<[u32; 3]> {
        self.source.shader.map(|shader| self.source.library.lowered.shaders[shader].workgroup_size)
    }

    /// Whether it has a [`Self::forward`] and a [`Self::backward`].
    pub fn is_differentiable(&self) -> bool {
        self.source.is_differentiable && !self.derivations.last().is_some_and(|last| last.is_backward)
    }

    pub(crate) fn port(&self, at: At) -> &Port {
        match at {
            At::Input(number) => &self.inputs[number],
            At::Output(number) => &self.outputs[number],
        }
    }
}

/// What a mutex guards here is consistent at every step.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
