//! Turns a caller's arrays into a routine's arguments, and runs it or its backward pass.

use super::staging::Direction;
use super::{MEMORY, Routine};
use crate::derivatives::Derivation;
use crate::ports::{At, Field, Slot};
use crate::split::is_whole;
use crate::{Array, Error, Kind, Operation, Value};
use dreamc_autodiff::gradient_shape;
use dreamc_ir::{LayerShape, Shape};
use dreamc_runtime::device::{Buffer, Device, GpuError, Work};
use dreamc_runtime::host::{self, Argument};

struct Call<'a> {
    routine: &'a Routine,
    operation: &'a Operation,
    device: &'a Device,
    inputs: &'a [Value<'a>],
    outputs: &'a [Array<'a>],
    /// For each of the routine's slots, the buffer that it is given, if it is one.
    buffers: Vec<Option<Buffer>>,
}

impl Routine {
    /// The arrays have been checked against the ports of `operation`, which is this routine or its backward pass.
    pub fn run(
        &self,
        operation: &Operation,
        device: &Device,
        inputs: &[Value],
        outputs: &[Array],
    ) -> Result<(), Error> {
        let _turn = device.take_turn();
        let mut call = Call { routine: self, operation, device, inputs, outputs, buffers: Vec::new() };
        let memory = call.numbers(operation.source.inputs.len() - 1)?;
        let memory = u64::try_from(bytemuck::pod_read_unaligned::<i64>(&memory)).map_err(|_| {
            Error::Value(format!("`{MEMORY}` must be a number of bytes, or 0 for half of the device's"))
        })?;
        match operation.derivations.first() {
            None => call.forward(),
            Some(derivation) => call.backward(derivation, Some(memory).filter(|&bytes| bytes > 0)),
        }
    }
}

impl Call<'_> {
    fn forward(&mut self) -> Result<(), Error> {
        self.routine.code.call(self.prepare(false)?)?;
        for (slot, buffer) in self.slots() {
            if let (Slot::Buffer(element, fields), true) = (slot, self.is_written(slot))
                && !is_whole(element, fields)
            {
                self.transfer(buffer, fields, Direction::ToArray)?;
            }
        }
        Ok(())
    }

    fn backward(&mut self, derivation: &Derivation, memory: Option<u64>) -> Result<(), Error> {
        let call = self.prepare(true)?;
        let clear = |output| {
            let buffer = self.elements(At::Output(output));
            Work::Clear { count: buffer.len() as i64, buffer, offset: 0 }
        };
        self.device.enqueue(&Vec::from_iter((0..self.outputs.len()).map(clear)))?;
        let (mut watched, mut seeded) = (Vec::new(), Vec::new());
        for (slot, buffer) in self.slots() {
            let Slot::Buffer(element, fields) = slot else { continue };
            if let Some(Slot::Buffer(element, fields)) = derivation.shadow_of_buffer(element, fields) {
                watched.push((buffer, self.buffer(&element, &fields, false)?, fields));
            }
            let seed = |field: &Field| {
                let &(_, seed) = self.operation.seeds.iter().find(|it| At::Input(it.0) == field.port)?;
                Some(Field { port: At::Input(seed), ..field.clone() })
            };
            let seeds = Vec::from_iter(fields.iter().filter_map(seed));
            if !seeds.is_empty() {
                seeded.push((buffer, self.buffer(&gradient_shape(element), &seeds, false)?));
            }
        }

        let tape = self.device.tape(memory)?;
        watched.iter().try_for_each(|(buffer, gradients, _)| tape.watch(buffer, gradients))?;
        for (slot, buffer) in self.slots() {
            if let &Slot::Layer { ports, part: 0, shape, .. } = slot
                && let [Some(weights), Some(biases)] = ports.map(|port| derivation.shadow(At::Input(port)))
            {
                let shape = LayerShape { packed: true, ..shape };
                tape.watch_layer(buffer, shape, [&self.scalars(weights), &self.scalars(biases)])?;
            }
        }
        self.routine.code.call(call)?;
        if let Some(shader) = tape.unrepeatable_shader() {
            return Err(Error::Type(format!(
                "`{}` has no gradient, since its backward pass must run it again, and the atomics of `{shader}` may then give \
                 other results; run that shader first by itself, and pass in what it wrote",
                self.operation.name()
            )));
        }
        tape.enqueue_backward(&Vec::from_iter(seeded.iter().map(|(output, seeds)| (*output, Some(seeds)))))?;
        for (_, gradients, fields) in
            watched.iter().filter(|(_, gradients, fields)| !is_whole(gradients.element(), fields))
        {
            self.transfer(gradients, fields, Direction::ToArray)?;
        }
        Ok(())
    }

    /// Those that are buffers or layers, with what the routine is given for each.
    fn slots(&self) -> impl Iterator<Item = (&Slot, &Buffer)> {
        let slots = self.operation.source.slots.iter().zip(&self.buffers);
        slots.filter_map(|((slot, _), buffer)| Some((slot, buffer.as_ref()?)))
    }

    fn is_written(&self, slot: &Slot) -> bool {
        let mut inputs = slot.ports().into_iter().filter_map(At::as_input);
        inputs.any(|input| self.operation.source.inputs[input].kind == Kind::Written)
    }

    /// A call that `is_repeat` changes none of the caller's arrays.
    fn prepare(&mut self, is_repeat: bool) -> Result<host::Call, GpuError> {
        let fields = self.routine.code.layout.fields.iter().enumerate();
        let arguments = fields.map(|(leaf, field)| match field.place.item {
            _ if self.routine.devices.contains(&leaf) => Argument::Device(self.device.clone()),
            item if item.is_counted() => Argument::Buffers(Vec::new()),
            item => Argument::Bytes(vec![0; item.bytes() as usize * field.place.len as usize]),
        });
        let (mut arguments, mut protected) = (Vec::from_iter(arguments), Vec::new());
        for (slot, to) in &self.operation.source.slots {
            let buffer = match *slot {
                Slot::Buffer(ref element, ref fields) => {
                    // A tape would give two buffers on the same memory the sum of their gradients.
                    let is_shared =
                        self.slots().any(|(_, other)| other.overlaps(&self.scalars(fields[0].port)));
                    Some(self.buffer(element, fields, is_repeat && (is_shared || self.is_written(slot)))?)
                }
                Slot::Layer { ports, part: 0, scalar, shape } => {
                    let layer = self.device.allocate(&Shape::Scalar(scalar), shape.packed_len() as usize)?;
                    let [weights, biases] = ports.map(|port| self.scalars(At::Input(port)));
                    self.device.enqueue(&[self.device.update_layer(&layer, shape, &weights, &biases)?])?;
                    Some(layer)
                }
                Slot::Layer { .. } => self.buffers.last().cloned().flatten(),
                Slot::Data(At::Input(input)) if to.first_leaf < arguments.len() => {
                    let (numbers, size) =
                        (self.numbers(input)?, self.operation.inputs[input].scalar.bytes() as usize);
                    let cells = numbers.chunks(size * to.offsets.len());
                    for (cell, numbers) in (to.row as usize * cells.len()..).zip(cells) {
                        for (leaf, &offset) in arguments[to.first_leaf..].iter_mut().zip(&to.offsets) {
                            let Argument::Bytes(leaf) = leaf else { unreachable!("numbers are plain data") };
                            leaf[cell * size..][..size]
                                .copy_from_slice(&numbers[offset as usize * size..][..size]);
                        }
                    }
                    None
                }
                Slot::Data(_) | Slot::Unused => None,
            };
            if let (Some(buffer), Some(Argument::Buffers(rows))) = (&buffer, arguments.get_mut(to.first_leaf))
            {
                rows.push(buffer.clone());
                let name = &self.operation.port(slot.ports()[0]).name;
                protected.extend((!self.is_written(slot)).then(|| (buffer.clone(), name.clone())));
            }
            self.buffers.push(buffer);
        }
        Ok(host::Call { arguments, protected, is_repeat })
    }

    /// Whole elements, with these fields from their arrays. It lies on the array itself if it can, unless it must be a copy.
    fn buffer(&self, element: &Shape, fields: &[Field], is_copy: bool) -> Result<Buffer, GpuError> {
        let port = fields[0].port;
        if is_whole(element, fields) && !is_copy {
            return Ok(self.array(port).view(self.operation.port(port).scalar, element));
        }
        let buffer = self.device.allocate(element, self.elements(port).len())?;
        self.transfer(&buffer, fields, Direction::ToBuffer).map(|()| buffer)
    }

    fn transfer(&self, buffer: &Buffer, fields: &[Field], direction: Direction) -> Result<(), GpuError> {
        let each = |field: &Field| {
            self.routine.movers.work(
                self.device,
                field,
                [buffer.clone(), self.elements(field.port)],
                direction,
            )
        };
        self.device.enqueue(&fields.iter().map(each).collect::<Result<Vec<_>, _>>()?)
    }

    fn array(&self, port: At) -> Array<'_> {
        match port {
            At::Input(input) if let Value::Array(array) = self.inputs[input] => array,
            At::Input(_) => unreachable!("this port was checked to be an array"),
            At::Output(output) => self.outputs[output],
        }
    }

    fn elements(&self, at: At) -> Buffer {
        let port = self.operation.port(at);
        self.array(at).view(port.scalar, &port.element())
    }

    fn scalars(&self, at: At) -> Buffer {
        let scalar = self.operation.port(at).scalar;
        self.array(at).view(scalar, &Shape::Scalar(scalar))
    }

    /// A plain argument, on the host. For one that is an array, it waits.
    fn numbers(&self, input: usize) -> Result<Vec<u8>, GpuError> {
        if let Value::Numbers(bytes) = self.inputs[input] {
            return Ok(bytes.into());
        }
        let scalars = self.scalars(At::Input(input));
        let mut bytes = vec![0; scalars.len() * self.operation.inputs[input].scalar.bytes() as usize];
        scalars.read(0, scalars.len(), &mut bytes).map(|()| bytes)
    }
}
