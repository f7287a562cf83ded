//! Follows a model's graph for inputs of known shapes, and turns it into lazy tensors and then a plan.
//!
//! Nothing runs meanwhile, unless a shape or a branch depends on data. Then all that it needs is computed and read back.

use crate::element::OnnxElement;
use crate::execute::Observer;
use crate::fusion::Fusion;
use crate::model::{Graph, Source};
use crate::operators::Call;
use crate::plan::{Plan, Step};
use crate::profile::Watcher;
use crate::resident::Resident;
use crate::size::{self, Size, Values};
use crate::target::Target;
use crate::tensor::{self, MOST_AXES, MOST_CELLS, Number, Op, Tensor};
use crate::{Element, Error, Model, Result, Value};
use dreamc_runtime::device::Buffer;

/// Of one run, with each step of a loop counted.
const MOST_EVALUATIONS: i64 = 1 << 20;
/// Of a tensor that stands for sizes, axes or the like.
const MOST_READ_NUMBERS: i64 = 1 << 16;

pub struct Tracer<'a> {
    pub model: &'a Model,
    pub target: Target,
    resident: &'a mut Resident,
    inputs: &'a [Buffer],
    watcher: Option<&'a mut Watcher>,
    variables: Vec<Option<Tensor>>,
    weights: Vec<Option<Tensor>>,
    /// The checks that have not run yet.
    checks: Vec<Tensor>,
    /// From each order of tensors on, the label of the node that made them.
    makers: Vec<(u64, usize)>,
    evaluations: i64,
    /// Whether the plan rests on more than the shapes of the inputs.
    pub has_read_data: bool,
}

fn maker(makers: &[(u64, usize)], order: u64) -> Option<usize> {
    makers[..makers.partition_point(|maker| maker.0 <= order)].last().map(|maker| maker.1)
}

impl<'a> Tracer<'a> {
    pub fn new(
        model: &'a Model,
        target: Target,
        resident: &'a mut Resident,
        inputs: &'a [Buffer],
        watcher: Option<&'a mut Watcher>,
    ) -> Self {
        let (variables, weights) = (vec![None; model.variables], vec![None; model.weights.len()]);
        let (checks, makers, evaluations, has_read_data) = Default::default();
        Self {
            model,
            target,
            resident,
            inputs,
            watcher,
            variables,
            weights,
            checks,
            makers,
            evaluations,
            has_read_data,
        }
    }

    pub fn replace_weight(&mut self, position: usize, tensor: Tensor) {
        self.weights[position] = Some(tensor);
    }

    pub fn weight(&mut self, position: usize) -> Tensor {
        let weight = &self.model.weights[position];
        let make = || {
            let (element, shape) =
                (weight.element, Vec::from_iter(weight.shape.iter().map(|&len| Size::of(len as i64))));
            if size::count(&shape).is_above(Number::most(element)) {
                return Tensor::new(element, shape, Op::Weight(position), &[]);
            }
            Tensor::of_numbers(
                element,
                shape,
                weight.bytes.chunks(element.bytes()).map(|it| Number::read(element, it)).collect(),
            )
        };
        self.weights[position].get_or_insert_with(make).clone()
    }

    fn find(&mut self, source: Source) -> Option<Tensor> {
        match source {
            Source::Variable(variable) => self.variables[variable].clone(),
            Source::Weight(position) => Some(self.weight(position)),
        }
    }

    /// Counts work that only the data bound.
    pub fn spend(&mut self, evaluations: i64) -> Result<()> {
        self.evaluations = self.evaluations.saturating_add(evaluations);
        match self.evaluations > MOST_EVALUATIONS {
            true => Err(Error::Node(format!(
                "the run takes more than {MOST_EVALUATIONS} operators, with each step of a loop counted"
            ))),
            false => Ok(()),
        }
    }

    /// A function may be given fewer inputs than it has.
    pub fn run(&mut self, graph: &Graph, inputs: Vec<Option<Tensor>>) -> Result<Vec<Tensor>> {
        self.spend(1)?;
        let (mut inputs, outer) = (inputs.into_iter(), self.makers.last().map(|maker| maker.1));
        graph.inputs.iter().for_each(|&variable| self.variables[variable] = inputs.next().flatten());
        for node in &graph.nodes {
            self.makers.push((tensor::present_order(), node.label));
            let inputs = node.inputs.iter().map(|source| self.find((*source)?)).collect();
            let results =
                self.spend(1).and_then(|()| Call::new(self, node, inputs).lower()).and_then(|results| {
                    let wanted =
                        node.outputs.iter().enumerate().filter_map(|(k, variable)| Some((k, (*variable)?)));
                    wanted
                        .map(|(k, variable)| Ok((variable, checked(results.get(k), k)?)))
                        .collect::<Result<Vec<_>>>()
                });
            for (variable, tensor) in
                results.map_err(|error| error.in_node(&self.model.labels[node.label]))?
            {
                self.watcher.iter_mut().for_each(|watcher| watcher.note_result(node.label, &tensor));
                self.variables[variable] = Some(tensor);
            }
            node.released.iter().for_each(|&variable| self.variables[variable] = None);
        }
        self.makers.extend(outer.map(|label| (tensor::present_order(), label)));
        let missing = || Error::Node("an output is an input that was left out".into());
        graph.outputs.iter().map(|&source| self.find(source).ok_or_else(missing)).collect()
    }

    /// The run fails with `message` if any cell of `faults` is true.
    pub fn forbid(&mut self, faults: &Tensor, message: impl FnOnce() -> String) -> Result<()> {
        faults.fault.as_ref().map_or(Ok(()), |fault| Err(Error::Node(fault.to_string())))?;
        match &faults.known {
            Some(known) if known.iter().any(|it| it.float() != 0.0) => return Err(Error::Input(message())),
            Some(_) => {}
            None => self.checks.push(Tensor::new(
                Element::I32,
                Vec::new(),
                Op::Forbid(message().into()),
                &[faults],
            )),
        }
        Ok(())
    }

    /// Its numbers. Unless the host has them, this runs all that they need, and waits.
    pub fn read(&mut self, tensor: &Tensor) -> Result<Vec<Number>> {
        if let Some(known) = &tensor.known {
            return Ok(known.to_vec());
        }
        let (element, count) = (tensor.element, size::count(&checked(Some(tensor), 0)?.shape));
        if count.is_above(MOST_READ_NUMBERS) {
            return Err(Error::Node(format!("{} is too large to stand for sizes", tensor.described())));
        }
        let is_constant = tensor.is_constant();
        self.has_read_data |= !is_constant;
        let mut wanted = vec![writable(tensor)];
        wanted.extend(self.checks.drain(..if is_constant { 0 } else { self.checks.len() }));
        let (plan, kept) = self.plan(&wanted, true)?;
        let buffer = self.store(&plan, kept)?.swap_remove(0);
        let bytes = Value { buffer, element, shape: Vec::new() }.to_bytes()?;
        let numbers = bytes.chunks(element.bytes()).map(|cell| Number::read(element, cell));
        Ok(numbers.map(|it| if is_constant { it } else { it.varying() }).collect())
    }

    /// Folds the constants that `wanted` need, and plans the rest. If the trace `goes_on`, more is kept than is wanted.
    fn plan(&mut self, wanted: &[Tensor], goes_on: bool) -> Result<(Plan, Vec<(Tensor, usize)>)> {
        let mut fusion = self.fuse(wanted);
        let constants = fusion.constants_to_fold();
        if !constants.is_empty() {
            let (plan, kept) = self.plan_groups(self.fuse(&constants), &constants)?;
            self.watcher.iter_mut().for_each(|watcher| watcher.is_folding = true);
            let buffers = self.store(&plan, kept)?;
            self.watcher.iter_mut().for_each(|watcher| watcher.is_folding = false);
            self.resident.constants.extend(constants.iter().filter_map(Tensor::constant_key).zip(buffers));
            fusion = self.fuse(wanted);
        }
        if goes_on {
            fusion.keep_shared();
        }
        self.plan_groups(fusion, wanted)
    }

    fn fuse(&self, wanted: &[Tensor]) -> Fusion {
        Fusion::of(wanted, self.target, |key| self.resident.constants.get(&key).cloned())
    }

    fn plan_groups(&mut self, fusion: Fusion, wanted: &[Tensor]) -> Result<(Plan, Vec<(Tensor, usize)>)> {
        let blame = |order: u64, reason: String| match maker(&self.makers, order) {
            Some(label) => Error::Node(reason).in_node(&self.model.labels[label]),
            None => Error::Input(reason),
        };
        Plan::new(self.resident, self.target, &fusion.groups(), wanted, &blame)
    }

    /// Runs `plan`, gives the tensors that it keeps their buffers, and returns those of its results.
    fn store(&mut self, plan: &Plan, kept: Vec<(Tensor, usize)>) -> Result<Vec<Buffer>> {
        let mut buffers = vec![None; plan.slots.len()];
        self.execute(plan, &mut buffers)?;
        let buffer = |slot: usize| buffers[slot].clone().expect("it was kept");
        kept.into_iter().for_each(|(tensor, slot)| tensor.set_stored(buffer(slot)));
        Ok(plan.results.iter().map(|&slot| buffer(slot)).collect())
    }

    pub fn execute(&mut self, plan: &Plan, buffers: &mut [Option<Buffer>]) -> Result<()> {
        let (makers, model) = (&self.makers, self.model);
        let mut observer = self.watcher.as_mut().map(|watcher| {
            |step: &Step, result: Option<&Buffer>| {
                let labels = step.computed.iter().filter_map(|&order| maker(makers, order));
                watcher.note_step(model, step.name(), labels.collect(), result)
            }
        });
        plan.execute(
            &self.resident.device,
            self.inputs,
            &Values::Traced,
            buffers,
            observer.as_mut().map(|it| it as Observer),
        )
    }

    /// The plan for the model's outputs, and for the checks that are left.
    pub fn finish(&mut self, outputs: &[Tensor]) -> Result<Plan> {
        let wanted = Vec::from_iter(outputs.iter().map(writable).chain(self.checks.drain(..)));
        Ok(self.plan(&wanted, false)?.0)
    }
}

/// A tensor whose buffer has the cells of this one, in order and not packed.
fn writable(tensor: &Tensor) -> Tensor {
    let cells =
        if tensor.op == Op::Reshape && !tensor.is_given() { tensor.operand(0) } else { tensor.clone() };
    if cells.is_packed() { cells.store() } else { cells }
}

/// Output number `position` of a node.
fn checked(result: Option<&Tensor>, position: usize) -> Result<Tensor> {
    let tensor = result.ok_or_else(|| Error::Node(format!("it has no output number {position}")))?;
    let extent = |shape: &[Size]| size::count(&Vec::from_iter(shape.iter().map(|size| size.max(1))));
    match &tensor.fault {
        Some(fault) => Err(Error::Node(fault.to_string())),
        None if tensor.rank() > MOST_AXES || extent(&tensor.shape).is_above(MOST_CELLS) => {
            let (element, shape) = (tensor.element.dtype(), size::shown(&tensor.shape));
            Err(Error::Node(format!("{element} {shape} is past {MOST_AXES} axes or {MOST_CELLS} numbers")))
        }
        None => Ok(tensor.clone()),
    }
}
