//! Recurrent layers. The inputs of all steps are one product, and the steps are written out and share their shaders.

use super::Lowering::Many;
use super::call::{refuse, require};
use super::elementwise::{activate, parameters};
use super::{Call, Operator, operator};
use crate::size::Size;
use crate::target::Target;
use crate::tensor::Tensor;
use crate::{Element, Result};

/// How many operators a step counts as, against the limit on a run.
const OPERATORS_PER_STEP: i64 = 8;

/// One direction of a layer.
struct Cell<'a> {
    kind: &'static str,
    target: Target,
    hidden: Size,
    /// A row for each cell of each gate.
    weights: Tensor,
    biases: Tensor,
    peepholes: Option<Tensor>,
    activations: &'a [(&'a str, [f64; 2])],
    clip: Option<f64>,
    /// `input_forget` of an LSTM, or `linear_before_reset` of a GRU.
    is_variant: bool,
}

impl Cell<'_> {
    /// Some of the gates along the last axis.
    fn gates(&self, all: &Tensor, first: i64, count: i64) -> Tensor {
        all.slice(all.rank() - 1, self.hidden * first, self.hidden * count)
    }

    fn recur(&self, state: &Tensor, first: i64, count: i64) -> Tensor {
        state.matmul(&self.gates(&self.weights.transposed(), first, count), self.target)
            + self.gates(&self.biases, first, count)
    }

    fn activate(&self, number: usize, x: &Tensor) -> Tensor {
        let (name, parameters) = self.activations[number];
        // An LSTM's last activation is of its state, which is no gate's input.
        activate(
            name,
            &self.clip.filter(|_| number < 2).map_or(x.clone(), |limit| x.max(-limit).min(limit)),
            parameters,
        )
    }

    /// The states after one step. `inputs` has the gates' products with the input, and their biases.
    fn step(&self, inputs: &Tensor, states: &[Tensor]) -> Vec<Tensor> {
        let (h, input) = (&states[0], |gate: i64| self.gates(inputs, gate, 1));
        match self.kind {
            "RNN" => vec![self.activate(0, &(self.recur(h, 0, 1) + inputs))],
            "GRU" => {
                let own = self.recur(h, 0, if self.is_variant { 3 } else { 2 });
                let [update, reset] =
                    [0, 1].map(|gate| self.activate(0, &(self.gates(&own, gate, 1) + input(gate))));
                let recalled = if self.is_variant {
                    reset * self.gates(&own, 2, 1)
                } else {
                    self.recur(&(reset * h), 2, 1)
                };
                vec![(1.0 - &update) * self.activate(1, &(recalled + input(2))) + update * h]
            }
            _ => {
                let sums = self.recur(h, 0, 4) + inputs;
                let gate = |gate: i64, c: &Tensor| {
                    let sum = self.gates(&sums, gate, 1);
                    self.activate(
                        0,
                        &self
                            .peepholes
                            .as_ref()
                            .map_or(sum.clone(), |all| sum + self.gates(all, gate, 1) * c),
                    )
                };
                let (old, admit) = (&states[1], gate(0, &states[1]));
                let keep = if self.is_variant { 1.0 - &admit } else { gate(2, old) };
                let c = keep * old + admit * self.activate(1, &self.gates(&sums, 3, 1));
                vec![gate(1, &c) * self.activate(2, &c), c]
            }
        }
    }
}

/// Those of all directions, each with the next of the parameters that are listed.
fn activations<'a>(
    call: &Call<'a, '_>,
    defaults: &[&'a str],
    directions: usize,
) -> Result<Vec<(&'a str, [f64; 2])>> {
    let names = call
        .texts("activations")
        .map_or(defaults.repeat(directions), |all| all.iter().map(String::as_str).collect());
    require(names.len() >= defaults.len() * directions, || {
        format!("it needs {} activations", defaults.len() * directions)
    })?;
    let mut lists = ["activation_alpha", "activation_beta"].map(|name| call.float_list(name).iter().copied());
    let with_parameters = |name| {
        (name, [0, 1].map(|k| parameters(name).get(k).map_or(0.0, |&it| lists[k].next().unwrap_or(it))))
    };
    Ok(names.into_iter().map(with_parameters).collect())
}

fn recurrent(call: &mut Call) -> Result<Vec<Tensor>> {
    let (kind, direction, is_by_batch) =
        (call.name(), call.text("direction", "forward"), call.flag("layout"));
    let (gates, state_count, defaults): (i64, usize, &[_]) = match kind {
        "RNN" => (1, 1, &["Tanh"]),
        "GRU" => (3, 1, &["Sigmoid", "Tanh"]),
        _ => (4, 2, &["Sigmoid", "Tanh", "Tanh"]),
    };
    let (element, directions) = (call.floats()?.element, if direction == "bidirectional" { 2 } else { 1 });
    let swap = |x: Tensor| if is_by_batch { x.move_axis(1, 0) } else { x };
    let (x, hidden) = (swap(call.ranked(0, 3..=3)?.widened()), call.ranked(2, 3..=3)?.shape[2]);
    let (steps, batch, both) = (x.shape[0], x.shape[1], Size::of(directions));
    call.tracer.spend(OPERATORS_PER_STEP * directions * steps.value())?;
    let shaped = |position: usize, shape: &[Size], is_state: bool| {
        let Some(input) = call.optional(position) else { return Ok(None) };
        let input = if is_state && input.rank() == 3 { swap(input) } else { input };
        match crate::size::are_equal(&input.shape, shape) {
            true => Ok(Some(input.cast(x.element).reshape(shape.into()))),
            false => refuse(format!(
                "input number {position} should be {}",
                Tensor::filled(element, shape, 0.0).described()
            )),
        }
    };
    let or_zeros = |position, shape: &[Size], is_state| {
        shaped(position, shape, is_state)
            .map(|it| it.unwrap_or_else(|| Tensor::filled(x.element, shape, 0.0)))
    };
    let weights = call.input(1).and(or_zeros(1, &[both, hidden * gates, x.shape[2]], false))?;
    let own_weights = or_zeros(2, &[both, hidden * gates, hidden], false)?;
    let biases =
        or_zeros(3, &[both, hidden * (2 * gates)], false)?.regroup(1..2, &[Size::of(2), hidden * gates]);
    let peepholes = shaped(7, &[both, hidden * 3], false)?;
    let firsts = (5..5 + state_count)
        .map(|position| or_zeros(position, &[both, batch, hidden], true))
        .collect::<Result<Vec<_>>>()?;
    let activations = activations(call, defaults, directions as usize)?;
    let lens = call.optional(4).map(|lens| lens.cast(Element::I32).reshape(vec![batch, Size::ONE]));
    if let Some(lens) = &lens {
        call.forbid(&(lens.below(0.0) | lens.above(steps)), || "a sequence's length is out of range".into())?;
    }

    let mut outputs = vec![Vec::new(); 1 + state_count];
    for (own, activations) in (0..directions).zip(activations.chunks(defaults.len())) {
        let cell = Cell {
            kind,
            target: call.target,
            hidden,
            weights: own_weights.pick(0, own),
            biases: biases.pick(0, own).pick(0, 1),
            peepholes: peepholes.as_ref().map(|all| all.pick(0, own)),
            activations,
            clip: call.float_if_any("clip"),
            is_variant: call.flag("input_forget") || call.flag("linear_before_reset"),
        };
        let inputs = (x.matmul(&weights.pick(0, own).transposed(), call.target)
            + biases.pick(0, own).pick(0, 0))
        .store();
        let (mut states, mut history) =
            (Vec::from_iter(firsts.iter().map(|all| all.pick(0, own).store())), Vec::new());
        let is_backward = own == 1 || direction == "reverse";
        for turn in 0..steps.value() {
            let time = Size::of(if is_backward { steps.value() - 1 - turn } else { turn }).unfixed();
            let (next, is_live) =
                (cell.step(&inputs.pick(0, time), &states), lens.as_ref().map(|lens| lens.above(time)));
            let while_live =
                |new: &Tensor, old: &Tensor| is_live.as_ref().map_or(new.clone(), |live| new.when(live, old));
            states = next.iter().zip(&states).map(|(new, old)| while_live(new, old).store()).collect();
            history.push(while_live(&states[0], &Tensor::scalar(x.element, 0.0)));
        }
        if is_backward {
            history.reverse();
        }
        let all = if history.is_empty() {
            Tensor::filled(x.element, &[steps, batch, hidden], 0.0)
        } else {
            Tensor::stack(&history, steps)
        };
        outputs[0].push(all.unsqueeze(1));
        outputs[1..].iter_mut().zip(states).for_each(|(parts, state)| parts.push(state.unsqueeze(0)));
    }
    let history = Tensor::concat(&outputs[0], 1);
    let lasts = outputs[1..].iter().map(|parts| swap(Tensor::concat(parts, 0)));
    Ok([if is_by_batch { history.move_axis(2, 0) } else { history }]
        .into_iter()
        .chain(lasts)
        .map(|it| it.cast(element))
        .collect())
}

macro_rules! recurrent {
    ($own:literal) => {
        concat!(
            "activation_alpha:floats activation_beta:floats clip:float direction=forward|reverse|bidirectional hidden_size layout ",
            "activations:texts=Relu|Tanh|Sigmoid|Affine|LeakyRelu|ThresholdedRelu|ScaledTanh|HardSigmoid|Elu|Softsign|Softplus ",
            $own
        )
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    operator("GRU", 7, 6, recurrent!("linear_before_reset"), Many(2, recurrent)),
    operator("LSTM", 7, 8, recurrent!("input_forget"), Many(3, recurrent)),
    operator("RNN", 7, 6, recurrent!(""), Many(2, recurrent)),
];
