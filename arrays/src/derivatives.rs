//! The ports of an operation's derivatives.
//!
//! Forward mode applies any number of times, and backward mode once after that. Every other derivative follows: a backward
//! pass is linear in its seeds, and its slope along the inputs is that of the forward derivative under the same seeds.

use crate::operation::lock;
use crate::ports::{At, Field, Slot};
use crate::{Error, Kind, Operation, Port, Role};
use dreamc_autodiff::gradient_shape;
use dreamc_ir::{Scalar, Shape};
use std::sync::{Arc, Mutex};

/// One step from an operation to a derivative of it.
#[derive(Clone)]
pub(crate) struct Derivation {
    pub is_backward: bool,
    /// For each input and output of the operation: the port of the derivative that holds its tangent, gradient or seed.
    pub of_inputs: Vec<Option<At>>,
    pub of_outputs: Vec<Option<At>>,
    /// For each parameter of a function.
    pub roles: Vec<dreamc_ir::Role>,
}

impl Derivation {
    pub fn shadow(&self, port: At) -> Option<At> {
        match port {
            At::Input(number) => self.of_inputs[number],
            At::Output(number) => self.of_outputs[number],
        }
    }

    /// The buffer that holds the derivatives of a slot, if it has any.
    pub fn shadow_of_buffer(&self, element: &Shape, fields: &[Field]) -> Option<Slot> {
        let shadows =
            fields.iter().filter_map(|field| Some(Field { port: self.shadow(field.port)?, ..field.clone() }));
        let shadows: Vec<Field> = shadows.collect();
        (!shadows.is_empty()).then(|| Slot::Buffer(gradient_shape(element), shadows))
    }

    /// The same for a layer's weights or its biases, whose derivatives are not packed.
    pub fn shadow_of_layer(&self, port: usize) -> Option<Slot> {
        let field = Field { port: self.of_inputs[port]?, first_leaf: 0, offsets: vec![0] };
        Some(Slot::Buffer(Shape::Scalar(Scalar::F32), vec![field]))
    }
}

impl Operation {
    /// Takes the same inputs and then tangents, and gives the same outputs and then theirs. It takes a tangent for each
    /// input that is `varied`, and perhaps for more: the ports' roles say which.
    pub fn forward(&self, varied: &[bool]) -> Result<Arc<Self>, Error> {
        self.derived(false, varied, &vec![true; self.outputs.len()])
    }

    /// Takes the inputs as they were before the operation, and then a seed for each output that is `seeded`. It writes to none
    /// of those. It gives a gradient for each input that is `varied`, and perhaps for more.
    pub fn backward(&self, varied: &[bool], seeded: &[bool]) -> Result<Arc<Self>, Error> {
        self.derived(true, varied, seeded)
    }

    fn derived(&self, is_backward: bool, varied: &[bool], seeded: &[bool]) -> Result<Arc<Self>, Error> {
        if let Some(routine) = &self.source.routine {
            routine.permit_derivative(self, is_backward, varied)?;
        }
        if !self.is_differentiable() {
            return Err(Error::Type(format!("`{}` is not `@differentiable`", self.name())));
        } else if (varied.len(), seeded.len()) != (self.inputs.len(), self.outputs.len()) {
            return Err(Error::Value(format!(
                "a derivative of `{}` needs one flag for each port",
                self.name()
            )));
        }
        let key = (is_backward, self.widened(varied), seeded.to_vec());
        Ok(lock(&self.derived)
            .entry(key)
            .or_insert_with_key(|(_, varied, _)| self.derive(is_backward, varied, seeded))
            .clone())
    }

    /// A buffer or a layer varies as a whole, and so does whatever a shader writes.
    fn widened(&self, varied: &[bool]) -> Vec<bool> {
        let mut varied: Vec<bool> = self
            .inputs
            .iter()
            .zip(varied)
            .map(|(port, &varied)| varied || port.kind == Kind::Written && self.source.shader.is_some())
            .collect();
        for group in &self.groups {
            let any = group.iter().any(|&port| varied[port] && self.inputs[port].varies);
            group.iter().for_each(|&port| varied[port] = any);
        }
        self.inputs.iter().zip(varied).map(|(port, varied)| varied && port.varies).collect()
    }

    fn derive(&self, is_backward: bool, varied: &[bool], seeded: &[bool]) -> Arc<Self> {
        let same = |port: &Port| Port { role: Role::Same, ..port.clone() };
        let mut inputs: Vec<Port> = self.inputs.iter().map(same).collect();
        let mut outputs: Vec<Port> = self.outputs.iter().filter(|_| !is_backward).map(same).collect();
        if is_backward {
            inputs
                .iter_mut()
                .filter(|port| port.kind == Kind::Written)
                .for_each(|port| port.kind = Kind::Whole);
        }
        let mut add = |is_input: bool, port: Port| {
            let ports = if is_input { &mut inputs } else { &mut outputs };
            ports.push(port);
            if is_input { At::Input(ports.len() - 1) } else { At::Output(ports.len() - 1) }
        };
        let of_inputs = self.inputs.iter().enumerate().map(|(k, port)| {
            varied[k].then(|| match is_backward {
                true => add(false, port.derivative(Kind::Like(k), Role::GradientOfInput(k))),
                false => add(true, port.derivative(port.kind, Role::TangentOfInput(k))),
            })
        });
        let of_inputs: Vec<Option<At>> = of_inputs.collect();
        let of_outputs = self.outputs.iter().enumerate().map(|(k, port)| {
            let kind = match port.kind {
                Kind::InPlace(_) if is_backward => Kind::Whole,
                Kind::InPlace(input) if let Some(At::Input(tangent)) = of_inputs[input] => {
                    Kind::InPlace(tangent)
                }
                kind => kind,
            };
            let role = if is_backward { Role::SeedOfOutput(k) } else { Role::TangentOfOutput(k) };
            (seeded[k] && port.varies).then(|| add(is_backward, port.derivative(kind, role)))
        });
        let mut derivation =
            Derivation { is_backward, of_outputs: of_outputs.collect(), of_inputs, roles: Vec::new() };

        let mut slots = self.slots.clone();
        for (number, slot) in self.slots.iter().enumerate().filter(|_| self.source.shader.is_none()) {
            let shadow = match slot {
                Slot::Data(port) => derivation.shadow(*port).map(Slot::Data),
                Slot::Unused => None,
                Slot::Buffer(element, fields) => derivation.shadow_of_buffer(element, fields),
                Slot::Layer { ports, part, .. } => derivation.shadow_of_layer(ports[*part]),
            };
            let is_output = matches!(slot, Slot::Data(At::Output(_)));
            derivation.roles.push(match shadow {
                None => dreamc_ir::Role::Constant,
                Some(_) if is_output => dreamc_ir::Role::Output,
                Some(_) => dreamc_ir::Role::Input,
            });
            slots.extend(shadow);
            if is_output && is_backward {
                slots[number] = Slot::Unused;
            }
        }
        let shadow = |port: At| derivation.shadow(port).and_then(At::as_input);
        let tangents = self
            .groups
            .iter()
            .map(|group| group.iter().filter_map(|&input| shadow(At::Input(input))).collect());
        let written = self.outputs.iter().enumerate().filter_map(|(k, port)| match port.kind {
            Kind::InPlace(input) => Some((input, shadow(At::Output(k))?)),
            _ => None,
        });
        let seeds: Vec<(usize, usize)> = written.collect();
        let buffers = (0..self.inputs.len())
            .filter(|&input| matches!(self.inputs[input].kind, Kind::Whole | Kind::Written));
        let pairs =
            buffers.filter_map(|input| Some((input, shadow(At::Input(input))?))).chain(seeds.iter().copied());
        // A shader's derivatives pass only through buffers.
        let is_shader = self.source.shader.is_some();
        let arrays = inputs.iter().enumerate().map(|(k, port)| match port.role {
            Role::Same => self.arrays[k] || is_shader && varied[k],
            Role::TangentOfInput(of) => self.arrays[of] || is_shader,
            _ => true,
        });
        Arc::new(Self {
            arrays: arrays.collect(),
            groups: self.groups.iter().cloned().chain(tangents).collect(),
            pairs: self.pairs.iter().copied().chain(pairs).collect(),
            derivations: self.derivations.iter().chain([&derivation]).cloned().collect(),
            source: self.source.clone(),
            derived: Mutex::default(),
            kernels: Mutex::default(),
            inputs,
            outputs,
            slots,
            seeds,
        })
    }
}
