//! A model on one device.

use crate::element::OnnxElement;
use crate::model::{Dimension, Given, Port};
use crate::plan::{Plan, Source};
use crate::profile::Watcher;
use crate::resident::Resident;
use crate::size::{Size, Symbols, Values};
use crate::target::Target;
use crate::tensor::{Op, Tensor};
use crate::trace::Tracer;
use crate::{Element, Error, Model, Result, Value};
use dreamc_formats::{listed, quoted};
use dreamc_runtime::device::{Buffer, Device, GpuError, Work};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque, btree_map};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Past this many, the one that was used longest ago is forgotten.
const MOST_TRACES: usize = 64;

/// Gives the place for an output of this type and shape.
pub type Provide<'a> = &'a mut dyn FnMut(Element, &[usize]) -> Result<Value>;

/// Runs take turns.
pub struct Session {
    pub model: Arc<Model>,
    pub device: Device,
    state: Mutex<State>,
}

struct State {
    resident: Resident,
    /// The weights whose buffers the caller has, and may change.
    lent: BTreeMap<Given, Value>,
    /// With the latest first.
    traces: VecDeque<(Symbols, Traced)>,
}

struct Traced {
    target: Target,
    inputs: Vec<(Given, Vec<Size>)>,
    plan: Plan,
    outputs: Vec<(Element, Vec<Size>)>,
}

impl Session {
    pub fn new(model: Arc<Model>, device: &Device) -> Self {
        let (kernels, constants, lent, traces) = Default::default();
        let resident = Resident { device: device.clone(), model: model.clone(), kernels, constants };
        Self { model, device: device.clone(), state: Mutex::new(State { resident, lent, traces }) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many shaders its runs have compiled so far.
    pub fn compiled_shaders(&self) -> usize {
        self.state().resident.kernels.count()
    }

    /// The buffer from which later runs read a weight. It is no longer a constant, so it may be changed or watched.
    pub fn weight(&self, name: &str) -> Result<Value> {
        let (position, mut state) = (self.model.weight_position(name)?, self.state());
        let (weight, key) = (&self.model.weights[position], Given::Weight(position));
        if let btree_map::Entry::Vacant(vacant) = state.lent.entry(key) {
            vacant.insert(Value::upload(&self.device, weight.element, weight.shape.clone(), &weight.bytes)?);
        }
        Ok(state.lent[&key].clone())
    }

    /// Enqueues a run, and gives the outputs in new buffers. An input may also have the name of a weight, and replaces it.
    /// It waits only for a shape that depends on data, or if there are indices to check.
    pub fn run(&self, inputs: &[(String, Value)]) -> Result<Vec<Value>> {
        self.run_with(inputs, None, None)
    }

    pub fn run_with(
        &self,
        inputs: &[(String, Value)],
        provide: Option<Provide>,
        watcher: Option<&mut Watcher>,
    ) -> Result<Vec<Value>> {
        let mut new = |element, shape: &[usize]| Value::allocate(&self.device, element, shape.into());
        let state = &mut *self.state();
        let given = self.bind(inputs, state.lent.clone())?;
        for (watcher, (name, value)) in
            watcher.iter().flat_map(|it| inputs.iter().map(move |input| (it, input)))
        {
            watcher.forbid_nans(value, || format!("the input {}", quoted(name)))?;
        }
        let run = || match provide {
            Some(provide) => self.run_bound(state, &given, provide, watcher),
            None => self.run_bound(state, &given, &mut new, watcher),
        };
        catch_unwind(AssertUnwindSafe(run))
            .unwrap_or_else(|panic| Err(Error::Internal(dreamc_driver::panic_message(&*panic).into())))
    }

    fn bind(
        &self,
        inputs: &[(String, Value)],
        lent: BTreeMap<Given, Value>,
    ) -> Result<BTreeMap<Given, Value>> {
        let mut bound = BTreeMap::new();
        for (name, value) in inputs {
            let given = self.model.given(name)?;
            let of_weight = |position: usize| {
                let weight = &self.model.weights[position];
                let shape = Some(weight.shape.iter().copied().map(Dimension::Fixed).collect());
                Port { name: name.clone(), element: weight.element, shape }
            };
            let port = match given {
                Given::Input(position) => &self.model.inputs[position],
                Given::Weight(position) => &of_weight(position),
            };
            port.check_shape(&value.shape)?;
            if value.element.scalar() != port.element.scalar() {
                let (name, wanted, found) = (quoted(name), port.element.in_dream(), value.element.in_dream());
                return Err(Error::Input(format!(
                    "{name} should be {port}, in a buffer of `{wanted}`, but has `{found}`"
                )));
            }
            if *value.buffer.device() != self.device {
                return Err(GpuError::WrongDevice(format!(
                    "{} belongs to another device than the model",
                    quoted(name)
                ))
                .into());
            }
            if value.buffer.is_destroyed() {
                return Err(GpuError::InvalidResource(format!("{} has been destroyed", quoted(name))).into());
            }
            if bound.insert(given, Value { element: port.element, ..value.clone() }).is_some() {
                return Err(Error::Input(format!("{} is given twice", quoted(name))));
            }
        }
        let missing =
            self.model.inputs.iter().enumerate().filter(|(k, _)| !bound.contains_key(&Given::Input(*k)));
        match &Vec::from_iter(missing.map(|(_, port)| port))[..] {
            [] => Ok(lent.into_iter().chain(bound).collect()),
            [port] => {
                Err(Error::Input(format!("the input {} is missing; it should be {port}", quoted(&port.name))))
            }
            ports => Err(Error::Input(format!(
                "the inputs {} are missing; the first should be {}",
                listed(ports.iter().map(|port| &*port.name)),
                ports[0]
            ))),
        }
    }

    fn run_bound(
        &self,
        state: &mut State,
        given: &BTreeMap<Given, Value>,
        provide: Provide,
        watcher: Option<&mut Watcher>,
    ) -> Result<Vec<Value>> {
        let (target, inputs) =
            (Target::of(&self.device), Vec::from_iter(given.values().map(|it| it.buffer.clone())));
        let replay = |(position, (symbols, traced)): (usize, &(Symbols, Traced))| {
            Some((position, symbols.replay(traced.sizes(target, given)?)?))
        };
        if let Some((position, sizes)) =
            state.traces.iter().enumerate().find_map(replay).filter(|_| watcher.is_none())
        {
            state.traces.make_contiguous()[..=position].rotate_right(1);
            let execute =
                |plan: &Plan, buffers: &mut _| plan.execute(&self.device, &inputs, &sizes, buffers, None);
            return state.traces[0].1.run(&self.device, &sizes, provide, execute);
        }
        // A trace that failed may have left some.
        Symbols::take();
        let constants = state.resident.constants.len();
        let mut tracer = Tracer::new(&self.model, target, &mut state.resident, &inputs, watcher);
        let traced = self.trace(&mut tracer, given)?;
        let outputs = traced.run(&self.device, &Values::Traced, provide, |plan, it| tracer.execute(plan, it));
        if !tracer.has_read_data {
            state.traces.truncate(MOST_TRACES - 1);
            state.traces.push_front((Symbols::take(), traced));
        }
        // The next run may be on another stream of another library's.
        if state.resident.constants.len() > constants {
            self.device.wait()?;
        }
        outputs
    }

    fn trace(&self, tracer: &mut Tracer, given: &BTreeMap<Given, Value>) -> Result<Traced> {
        let (mut inputs, mut shapes, mut named) = (Vec::new(), Vec::new(), FxHashMap::default());
        for (position, (&given, value)) in given.iter().enumerate() {
            let size = |(axis, &len): (usize, &usize)| match given {
                Given::Input(input) => {
                    match self.model.inputs[input].shape.as_ref().map(|shape| &shape[axis]) {
                        Some(Dimension::Fixed(_)) => Size::of(len as i64),
                        // Exporters give one name to sizes that need not be equal.
                        Some(Dimension::Symbol(name)) if !name.is_empty() => {
                            let first = *named.entry(name).or_insert_with(|| Size::symbol(len as i64));
                            if Values::Traced.of(first) == len as i64 {
                                first
                            } else {
                                Size::symbol(len as i64)
                            }
                        }
                        _ => Size::symbol(len as i64),
                    }
                }
                Given::Weight(_) => Size::of(len as i64),
            };
            let tensor = Tensor::new(
                value.element,
                value.shape.iter().enumerate().map(size).collect(),
                Op::Input(position),
                &[],
            );
            shapes.push((given, tensor.shape.clone()));
            if let (true, (least, most)) = (value.element.is_narrow(), value.element.range()) {
                let words = Tensor::new(Element::I32, tensor.shape.clone(), Op::Input(position), &[]);
                let name = match given {
                    Given::Input(input) => &self.model.inputs[input].name,
                    Given::Weight(weight) => &self.model.weights[weight].name,
                };
                let message =
                    || format!("{} has a number that {} cannot hold", quoted(name), value.element.dtype());
                tracer.forbid(&(words.below(least as f64) | words.above(most as f64)), message)?;
            }
            match given {
                Given::Input(_) => inputs.push(Some(tensor)),
                Given::Weight(weight) => tracer.replace_weight(weight, tensor),
            }
        }
        let outputs = tracer.run(&self.model.graph, inputs)?;
        let (plan, outputs) =
            (tracer.finish(&outputs)?, outputs.iter().map(|it| (it.element, it.shape.clone())).collect());
        Ok(Traced { target: tracer.target, inputs: shapes, plan, outputs })
    }
}

impl Traced {
    /// Each size of its inputs with the value that `given` has for it, if that has the same inputs with the same ranks.
    fn sizes(
        &self,
        target: Target,
        given: &BTreeMap<Given, Value>,
    ) -> Option<impl Iterator<Item = (Size, i64)> + Clone> {
        let pairs =
            self.inputs.iter().zip(given.values()).flat_map(|((_, own), value)| own.iter().zip(&value.shape));
        let ranks = given.iter().map(|(&given, value)| (given, value.shape.len()));
        let is_alike =
            self.target == target && ranks.eq(self.inputs.iter().map(|(given, shape)| (*given, shape.len())));
        is_alike.then(|| pairs.map(|(&size, &len)| (size, len as i64)))
    }

    /// An output that no step writes, or that is there twice, is a copy.
    fn run(
        &self,
        device: &Device,
        sizes: &Values,
        provide: Provide,
        execute: impl FnOnce(&Plan, &mut [Option<Buffer>]) -> Result<()>,
    ) -> Result<Vec<Value>> {
        let (mut buffers, mut outputs, mut copies) =
            (vec![None; self.plan.slots.len()], Vec::new(), Vec::new());
        for ((element, shape), &slot) in self.outputs.iter().zip(&self.plan.results) {
            let shape = Vec::from_iter(shape.iter().map(|&size| sizes.of(size) as usize));
            let Value { buffer, .. } = outputs.push_mut(provide(*element, &shape)?);
            match (&self.plan.slots[slot].source, &mut buffers[slot]) {
                (Source::Computed { .. }, place @ None) => *place = Some(buffer.clone()),
                _ => copies.push((slot, buffer.clone())),
            }
        }
        execute(&self.plan, &mut buffers)?;
        let copy = |(slot, destination): (usize, Buffer)| {
            let (source, count) =
                (buffers[slot].clone().expect("a result is kept"), destination.len() as i64);
            Work::Copy { source, source_offset: 0, destination, destination_offset: 0, count }
        };
        device.enqueue(&Vec::from_iter(copies.into_iter().map(copy)))?;
        Ok(outputs)
    }
}
