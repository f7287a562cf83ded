//! Checks the arrays of a call, and enqueues its work.

use crate::batch::{Axes, Reach, shown};
use crate::kernel::{Argument, Kernel, Variant};
use crate::ports::At;
use crate::wrapper::THREADS;
use crate::{Error, Kind, Operation, Port, strides};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Assertion, Scalar, Shape};
use dreamc_runtime::device::{Buffer, Device, Grid, Launch, Work};
use dreamc_runtime::host::PANIC;

/// The first guess at the words that a thread logs.
const GUESSED_LOG_WORDS: u32 = 16;

/// An array of its port's scalars.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    /// It starts at the array's first number, and reaches at least to its last. The type of its elements does not matter.
    pub memory: &'a Buffer,
    pub shape: &'a [usize],
    /// In numbers.
    pub strides: &'a [usize],
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Array(Array<'a>),
    /// One element on the host, with one byte for a `Bool`. It needs no memory on the device, but has no derivative.
    Numbers(&'a [u8]),
}

/// The grid of a shader.
#[derive(Clone, Copy, Debug)]
pub enum Threads {
    AtLeast([u32; 3]),
    Groups([u32; 3]),
}

impl Array<'_> {
    fn is_contiguous_from(&self, axis: usize) -> bool {
        self.shape.contains(&0) || strides::is_contiguous_from(self.shape, self.strides, axis)
    }

    fn check(&self, port: &Port) -> Result<(), Error> {
        let leading = if port.kind == Kind::Mapped {
            self.shape.len().saturating_sub(port.dimensions.len())
        } else {
            0
        };
        let problem = match strides::span(self.shape, self.strides) {
            _ if self.strides.len() != self.shape.len() || !self.is_contiguous_from(leading) => {
                "must be contiguous"
            }
            span if span > i32::MAX as usize => "spans more than 2,147,483,647 numbers; pass it in parts",
            span if span as u64 * bytes_of(port.scalar)
                > self.memory.bytes().end - self.memory.bytes().start =>
            {
                "reaches past its memory"
            }
            _ => return Ok(()),
        };
        Err(Error::Value(format!("`{}` {problem}", port.name)))
    }

    pub(crate) fn view(&self, scalar: Scalar, element: &Shape) -> Buffer {
        let len =
            strides::span(self.shape, self.strides) as u64 * bytes_of(scalar) / element.packing().stride();
        self.memory.view(element, self.memory.bytes().start, len as usize)
    }
}

fn bytes_of(scalar: Scalar) -> u64 {
    Shape::Scalar(scalar).packing().size
}

struct Call<'a> {
    operation: &'a Operation,
    device: &'a Device,
    inputs: &'a [Value<'a>],
    outputs: &'a [Array<'a>],
    groups: [u32; 3],
    count: usize,
    /// Its arrays are the inputs, and then the outputs.
    axes: Axes,
    work: Vec<Work>,
    report: Option<Buffer>,
}

impl Operation {
    /// Enqueues the operation on `device`. `outputs` have the shapes that [`Self::output_shapes`] gives, are contiguous, and may
    /// hold anything. One that is in place is its input again. A shader, and a derivative of one, needs `threads`.
    pub fn run(
        &self,
        device: &Device,
        inputs: &[Value],
        outputs: &[Array],
        threads: Option<Threads>,
    ) -> Result<(), Error> {
        let batch = self.check(inputs, outputs)?;
        let count = batch.iter().fold(1, |count: usize, &len| count.saturating_mul(len));
        let size = self.workgroup_size();
        let groups = match (size, threads) {
            _ if count > i32::MAX as usize => {
                return Err(Error::Value(format!(
                    "`{}` cannot be mapped over {count} elements at once",
                    self.name()
                )));
            }
            (None, None) => [(count as u32).div_ceil(THREADS), 1, 1],
            (Some(_), Some(Threads::Groups(groups))) => groups,
            (Some(size), Some(Threads::AtLeast(threads))) => {
                [0, 1, 2].map(|axis| threads[axis].div_ceil(size[axis]))
            }
            (None, Some(_)) => {
                return Err(Error::Type(format!(
                    "`{}` is no shader, and takes no `threads` or `groups`",
                    self.name()
                )));
            }
            (Some(_), None) => {
                return Err(Error::Type(format!("the shader `{}` needs `threads` or `groups`", self.name())));
            }
        };
        if let Some(routine) = &self.source.routine {
            return routine.run(self, device, inputs, outputs);
        }
        let arrays =
            inputs.iter().map(|input| if let Value::Array(array) = input { Some(array) } else { None });
        let ports = self.inputs.iter().zip(arrays).chain(self.outputs.iter().zip(outputs.iter().map(Some)));
        let leading = ports.clone().map(|(port, array)| match array.filter(|_| self.is_mapped(port)) {
            Some(array) => (&array.shape[..array.shape.len() - port.dimensions.len()], array.strides),
            None => (&[][..], &[][..]),
        });
        let axes = Axes::merged(&batch, &leading.collect::<Vec<_>>());
        let mut reaches = ports.enumerate().map(|(number, (port, array))| match array {
            None => Reach::Numbers,
            Some(_) if self.is_mapped(port) => axes.reach(number, port.count() as usize),
            Some(_) => Reach::Same,
        });
        let mut variant = self.variant(reaches.by_ref().take(inputs.len()).collect(), Vec::new());
        variant.outputs.extend(reaches);
        variant.axes = if variant.inputs.iter().chain(&variant.outputs).any(|&it| it == Reach::Strided) {
            axes.sizes.len()
        } else {
            0
        };
        if let Some(size) = size.filter(|_| self.is_backward()) {
            variant.spans = [0, 1, 2].map(|axis| groups[axis] > 1 || size[axis] > 1);
        }

        let mut call = Call {
            operation: self,
            device,
            inputs,
            outputs,
            groups,
            count,
            axes,
            work: Vec::new(),
            report: None,
        };
        call.start_gradients(&variant);
        let kernel = self.kernel(variant);
        let kernel = kernel.get().expect("it has been compiled").as_ref().map_err(Clone::clone)?;
        let log = kernel.log.map(|log| call.fill_log(kernel, log)).transpose()?;
        call.launch(kernel, 0, log.as_ref(), &[])?;
        device.enqueue(&call.work)?;
        call.report.map_or(Ok(()), |report| self.check_assertions(kernel, &report))
    }

    /// It waits for the device.
    fn check_assertions(&self, kernel: &Kernel, report: &Buffer) -> Result<(), Error> {
        let mut words = [0i32; Assertion::FIRST_VALUE as usize];
        report.read_raw(0, words.len(), bytemuck::cast_slice_mut(&mut words))?;
        let [1, number, x, y, z] = words else { return Ok(()) };
        let place = match self.workgroup_size() {
            Some(_) => format!("in thread ({x}, {y}, {z}) of shader"),
            None => format!("for element {x} of a call of"),
        };
        let failure = Diagnostic::error(PANIC, format!("assertion failed {place} `{}`", self.name()))
            .label(kernel.module.assertions[number as usize].span, "");
        Err(Error::Assertion(failure.render(&self.source.library.sources, false)))
    }

    pub(crate) fn variant(&self, inputs: Vec<Reach>, outputs: Vec<Reach>) -> Variant {
        let spans = self.workgroup_size().map_or([false; 3], |[_, y, z]| [true, y > 1, z > 1]);
        Variant { inputs, outputs, axes: 0, spans }
    }

    fn is_backward(&self) -> bool {
        self.derivations.last().is_some_and(|last| last.is_backward)
    }

    pub(crate) fn is_mapped(&self, port: &Port) -> bool {
        port.kind == Kind::Mapped
            || matches!(port.kind, Kind::Like(input) if self.inputs[input].kind == Kind::Mapped)
    }

    /// Gives the batch.
    fn check(&self, inputs: &[Value], outputs: &[Array]) -> Result<Vec<usize>, Error> {
        let elements: Vec<Vec<usize>> = self
            .inputs
            .iter()
            .zip(inputs)
            .map(|(port, input)| match input {
                Value::Numbers(_) => port.dimensions.iter().map(|&len| len as usize).collect(),
                Value::Array(_) => Vec::new(),
            })
            .collect();
        let shapes = inputs
            .iter()
            .zip(&elements)
            .map(|(input, element)| if let Value::Array(array) = input { array.shape } else { element });
        let shapes: Vec<&[usize]> = shapes.collect();
        if inputs.len() != self.inputs.len()
            || !self.output_shapes(&shapes)?.iter().eq(outputs.iter().map(|output| output.shape))
        {
            return Err(Error::Type(format!("`{}` was given the wrong arrays for its ports", self.name())));
        }
        for (number, (port, input)) in self.inputs.iter().zip(inputs).enumerate() {
            match input {
                Value::Array(array) => array.check(port)?,
                Value::Numbers(bytes)
                    if self.takes_numbers(number)
                        && bytes.len() as u32 == port.count() * port.scalar.bytes() => {}
                Value::Numbers(_) => return Err(Error::Type(format!("`{}` must be an array", port.name))),
            }
        }
        for (port, output) in self.outputs.iter().zip(outputs) {
            output.check(&Port {
                kind: Kind::Whole,
                name: port.name.clone(),
                dimensions: Vec::new(),
                ..*port
            })?;
        }
        self.batch(shapes.into_iter())
    }

    /// The fields of a buffer have one length, and derivatives have the shapes of their values.
    pub(crate) fn check_lengths(&self, shapes: &[&[usize]]) -> Result<(), Error> {
        let buffers =
            self.groups.iter().filter(|group| group.len() > 1 && self.inputs[group[0]].kind != Kind::Uniform);
        let fields = buffers.flat_map(|group| group[1..].iter().map(|&field| (group[0], field)));
        for (first, other) in fields.chain(self.pairs.iter().copied()) {
            let [wanted, found] = [first, other]
                .map(|input| &shapes[input][..shapes[input].len() - self.inputs[input].dimensions.len()]);
            if wanted.iter().product::<usize>() != found.iter().product::<usize>() {
                let [first, other] = [first, other].map(|input| &self.inputs[input].name);
                let (wanted, found) = (shown(wanted), shown(found));
                return Err(Error::Value(format!(
                    "`{other}` has the leading axes {found}, but `{first}` has {wanted}"
                )));
            }
        }
        Ok(())
    }
}

impl Call<'_> {
    fn array(&self, port: At) -> Array<'_> {
        match port {
            At::Input(input) if let Value::Array(array) = self.inputs[input] => array,
            At::Input(_) => unreachable!("this port was checked to be an array"),
            At::Output(output) => self.outputs[output],
        }
    }

    fn numbers(&self, port: At) -> Buffer {
        let scalar = self.operation.port(port).scalar;
        self.array(port).view(scalar, &Shape::Scalar(scalar))
    }

    fn copy(&mut self, source: Buffer, destination: Buffer) {
        let count = source.len() as i64;
        self.work.push(Work::Copy { source, source_offset: 0, destination, destination_offset: 0, count });
    }

    /// A gradient that is summed starts as zero. That of a written buffer starts as its seed.
    fn start_gradients(&mut self, variant: &Variant) {
        for (output, port) in self.operation.outputs.iter().enumerate() {
            let (Kind::Like(input), false) = (port.kind, variant.outputs[output] == Reach::Dense) else {
                continue;
            };
            let buffer = self.numbers(At::Output(output));
            match self.operation.seeds.iter().find(|&&(of, _)| of == input) {
                Some(&(_, seed)) => self.copy(self.numbers(At::Input(seed)), buffer),
                None => self.work.push(Work::Clear { count: buffer.len() as i64, buffer, offset: 0 }),
            }
        }
    }

    /// `copies` stand in for some of the inputs.
    fn launch(
        &mut self,
        kernel: &Kernel,
        shader: usize,
        log: Option<&Buffer>,
        copies: &[(At, Buffer)],
    ) -> Result<(), Error> {
        let pass = &kernel.passes[shader];
        let (mut buffers, mut values) = (Vec::new(), vec![0; pass.contract.layout.stride as usize]);
        for (argument, field) in pass.arguments.iter().zip(&pass.contract.layout.fields) {
            let mut set =
                |bytes: &[u8]| values[field.offset as usize..][..bytes.len()].copy_from_slice(bytes);
            match *argument {
                Argument::Elements(ref element, ref fields) => {
                    let (port, mut array) = (fields[0].port, self.array(fields[0].port));
                    array.memory =
                        copies.iter().find(|copy| copy.0 == port).map_or(array.memory, |copy| &copy.1);
                    buffers.push(array.view(self.operation.port(port).scalar, element));
                }
                Argument::Packed { ports, scalar, shape } => {
                    let layer = self.device.allocate(&Shape::Scalar(scalar), shape.packed_len() as usize)?;
                    let [weights, biases] = ports.map(|port| self.numbers(At::Input(port)));
                    self.work.push(self.device.update_layer(&layer, shape, &weights, &biases)?);
                    buffers.push(layer);
                }
                Argument::Log => buffers.extend(log.cloned()),
                Argument::Report => {
                    let report =
                        self.device.allocate(&Shape::Scalar(Scalar::I32), Assertion::WORDS as usize)?;
                    buffers.push(self.report.insert(report).clone());
                }
                Argument::Numbers(input) if let Value::Numbers(bytes) = self.inputs[input] => set(bytes),
                Argument::Numbers(_) => unreachable!("the kernel was chosen for these values"),
                Argument::Count => set(&(self.count as u32).to_le_bytes()),
                Argument::Size(axis) => set(&(self.axes.sizes[axis] as u32).to_le_bytes()),
                Argument::Stride(At::Input(array), axis) => {
                    set(&(self.axes.strides[axis][array] as u32).to_le_bytes())
                }
                Argument::Stride(At::Output(output), axis) => {
                    set(&(self.axes.strides[axis][self.inputs.len() + output] as u32).to_le_bytes())
                }
            }
        }
        self.work.push(Work::Launch(Launch {
            module: kernel.module.clone(),
            shader,
            grid: Grid::Groups(self.groups),
            buffers,
            values,
        }));
        Ok(())
    }

    /// Runs the shader again, on copies of what it writes. It waits if the log's length is not known.
    fn fill_log(&mut self, kernel: &Kernel, log: dreamc_autodiff::Log) -> Result<Buffer, Error> {
        let name = self.operation.name();
        if !log.is_repeatable {
            return Err(Error::Type(format!(
                "the gradient of `{name}` needs the results of its atomics, which may differ when it runs again; compute those in a shader of their own"
            )));
        }
        let size = self.operation.workgroup_size().expect("only a shader has a log");
        let threads = self
            .groups
            .into_iter()
            .chain(size)
            .fold(1, |all: usize, count| all.saturating_mul(count as usize));
        let mut words = log.words.unwrap_or(GUESSED_LOG_WORDS);
        loop {
            let pass = &kernel.passes[1];
            let mut copies = Vec::new();
            for usage in pass.contract.buffers.iter().filter(|usage| !usage.readonly) {
                if let Argument::Elements(_, fields) = &pass.arguments[usage.parameter] {
                    let old = self.numbers(fields[0].port);
                    let copy = self.device.allocate_dirty(old.element(), old.len())?;
                    self.copy(old, copy.clone());
                    copies.push((fields[0].port, copy));
                }
            }
            let filled = self.device.allocate(
                &Shape::Scalar(Scalar::U32),
                threads.saturating_mul(words as usize).saturating_add(1),
            )?;
            self.launch(kernel, 1, Some(&filled), &copies)?;
            let mut wanted = 0u32;
            if log.words.is_none() {
                self.device.enqueue(&std::mem::take(&mut self.work))?;
                filled.read_raw(0, 1, bytemuck::bytes_of_mut(&mut wanted))?;
            }
            match wanted {
                0 => return Ok(filled),
                _ => words = wanted,
            }
        }
    }
}
