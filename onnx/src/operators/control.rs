//! Operators that hold graphs. The host decides each branch, and writes out each loop.

use super::Lowering::Many;
use super::call::{axis_of, refuse, require};
use super::{ANY, Call, Operator, operator};
use crate::size::Size;
use crate::tensor::Tensor;
use crate::{Element, Result};

/// Stands for a call of one of the model's own functions.
pub static CALL: Operator =
    operator("", 1, ANY, "", Many(ANY, |call| call.tracer.run(call.graph("body")?, call.inputs.clone())));

fn is_true(call: &mut Call, condition: &Tensor) -> Result<bool> {
    match call.tracer.read(condition)?[..] {
        [number] => Ok(number.float() != 0.0),
        _ => refuse(format!("a condition should be one number, but is {}", condition.described())),
    }
}

fn branch(call: &mut Call) -> Result<Vec<Tensor>> {
    let side = if is_true(call, &call.input(0)?)? { "then_branch" } else { "else_branch" };
    call.tracer.run(call.graph(side)?, Vec::new())
}

/// The values that a loop carries, and those that it gathers from each step.
struct Steps {
    states: Vec<Tensor>,
    gathered: Vec<Vec<Tensor>>,
}

impl Steps {
    fn new(call: &Call, states: &[Tensor], inputs: usize, extra_outputs: usize) -> Result<Self> {
        let body = call.graph("body")?;
        let gathered = body
            .outputs
            .len()
            .checked_sub(states.len() + extra_outputs)
            .filter(|_| body.inputs.len() == inputs);
        let Some(gathered) = gathered else {
            return refuse("its body has other inputs or outputs than it needs");
        };
        Ok(Self { states: states.iter().map(Self::carried).collect(), gathered: vec![Vec::new(); gathered] })
    }

    fn carried(state: &Tensor) -> Tensor {
        if state.known.is_some() { state.clone() } else { state.store() }
    }

    fn advance(&mut self, outputs: &[Tensor]) {
        let (states, rest) = outputs.split_at(self.states.len());
        self.states = states.iter().map(Self::carried).collect();
        self.gathered.iter_mut().zip(rest).for_each(|(parts, part)| parts.push(part.clone()));
    }

    /// `place` gives each gathered output its axis and its direction.
    fn finish(self, count: Size, place: impl Fn(usize, Tensor) -> Result<Tensor>) -> Result<Vec<Tensor>> {
        let stacks = self.gathered.iter().enumerate().map(|(k, parts)| match parts.is_empty() {
            true => refuse("it takes no step, so the shapes of its gathered outputs are not known"),
            false => place(k, Tensor::stack(parts, count)),
        });
        self.states.iter().cloned().map(Ok).chain(stacks).collect()
    }
}

fn repeat(call: &mut Call) -> Result<Vec<Tensor>> {
    let states = (2..call.inputs.len()).map(|position| call.input(position)).collect::<Result<Vec<_>>>()?;
    let (mut steps, most) =
        (Steps::new(call, &states, states.len() + 2, 1)?, call.number(0)?.map(|it| it.size().value()));
    let (mut condition, mut count) =
        (call.optional(1).unwrap_or_else(|| Tensor::scalar(Element::Bool, 1.0)), 0);
    while most.is_none_or(|most| count < most) && is_true(call, &condition)? {
        let step = Tensor::scalar(Element::I64, Size::of(count).unfixed());
        let inputs = [step, condition.clone()].into_iter().chain(steps.states.clone());
        let outputs = call.tracer.run(call.graph("body")?, inputs.map(Some).collect())?;
        condition = if call.optional(1).is_some() { outputs[0].clone() } else { condition };
        steps.advance(&outputs[1..]);
        count += 1;
    }
    steps.finish(Size::of(count).unfixed(), |_, stack| Ok(stack))
}

fn scan(call: &mut Call) -> Result<Vec<Tensor>> {
    let inputs = call.all_inputs()?;
    let Some(first) = inputs.len().checked_sub(call.positive("num_scan_inputs")?.value() as usize) else {
        return refuse("`num_scan_inputs` is more than its inputs");
    };
    let lists = ["scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions"];
    let [input_axes, input_turns, output_axes, output_turns] = lists
        .map(|name| call.ints(name).unwrap_or_default())
        .map(|list| move |k: usize| list.get(k).copied().unwrap_or(0));
    let turned = |x: Tensor, turn: i64| if turn != 0 { x.flip(0) } else { x };
    let sequences = inputs[first..]
        .iter()
        .enumerate()
        .map(|(k, x)| Ok(turned(x.move_axis(axis_of(input_axes(k), x.rank())?, 0), input_turns(k))));
    let (sequences, mut steps) =
        (sequences.collect::<Result<Vec<_>>>()?, Steps::new(call, &inputs[..first], inputs.len(), 0)?);
    let count = sequences[0].shape[0];
    require(sequences.iter().all(|it| it.shape[0].equals(count)), || {
        "its sequences differ in length".into()
    })?;
    for step in (0..count.value()).map(|step| Size::of(step).unfixed()) {
        let inputs =
            steps.states.iter().cloned().chain(sequences.iter().map(|sequence| sequence.pick(0, step)));
        steps.advance(&call.tracer.run(call.graph("body")?, inputs.map(Some).collect())?);
    }
    steps.finish(count, |k, stack| {
        Ok(turned(stack.clone(), output_turns(k)).move_axis(0, axis_of(output_axes(k), stack.rank())?))
    })
}

const SCAN: &str = "body:graph num_scan_inputs scan_input_axes:ints scan_input_directions:ints scan_output_axes:ints \
    scan_output_directions:ints";

pub(super) const OPERATORS: &[Operator] = &[
    operator("If", 1, 1, "else_branch:graph then_branch:graph", Many(ANY, branch)),
    operator("Loop", 1, ANY, "body:graph", Many(ANY, repeat)),
    operator("Scan", 9, ANY, SCAN, Many(ANY, scan)),
];
