//! A differentiable shader, seen as a map to one number: a weighted sum of all that it writes.
//!
//! Each output of a shader depends on few inputs, so single outputs would show mostly zeros.

use crate::interpreter::{Detached, Grid, Machine};
use crate::memory::{Datum, Table};
use dreamc_autodiff::{Reverse, Wanted, reverse_shader};
use dreamc_ir::{FunctionId, Module, Place, Scalar, Shader, ShaderParamKind};
use std::rc::Rc;

/// A workgroup of at most this many threads runs twice, so that a shader meets a second one too.
const SMALL_WORKGROUP: u32 = 64;
/// The first guess at a log's words for each thread.
const GUESSED_WORDS: usize = 16;

pub(crate) struct Dispatch {
    pub grid: Grid,
    primal: FunctionId,
    reverse: Reverse,
    /// For each buffer: whether it is writable, and its shape if it is a layer.
    buffers: Vec<(bool, Option<dreamc_ir::LayerShape>)>,
}

impl Dispatch {
    pub fn new(module: &Module, number: usize) -> Result<Self, String> {
        let shader = &module.shaders[number];
        let reverse = reverse_shader(module, number, &Wanted::everything(module, shader))
            .map_err(|error| error.message)?;
        let groups = if shader.workgroup_size.iter().product::<u32>() <= SMALL_WORKGROUP { 2 } else { 1 };
        let grid = Grid { workgroup_size: shader.workgroup_size, groups };
        Ok(Self { grid, primal: shader.function, reverse, buffers: buffers_of(shader).collect() })
    }

    /// The length of the buffer with this number.
    pub fn length(&self, buffer: usize) -> usize {
        self.buffers[buffer].1.map_or(self.grid.threads(), |layer| layer.packed_len() as usize)
    }

    /// A width and a height with a texel for each thread.
    pub fn size(&self) -> [usize; 2] {
        let [_, y, z] = self.grid.workgroup_size.map(|len| len as usize);
        [self.grid.threads() / (y * z), y * z]
    }

    /// What the seeded values of that buffer are multiplied by.
    pub fn scale(&self, buffer: usize) -> f64 {
        self.buffers[buffer].1.map_or(1.0, |layer| f64::from(layer.inputs).sqrt().recip())
    }

    pub fn value(&self, machine: &mut Machine, args: &[Datum], detached: Detached) -> Result<f64, String> {
        machine.dispatch(machine.function(self.primal), args, self.grid, false, detached)?;
        let is_seeded = |buffer: &usize| self.buffers[*buffer].0 && self.reverse.gradients.contains(buffer);
        let written = tables(args).enumerate().filter(|(buffer, _)| is_seeded(buffer));
        let terms = written.flat_map(|(buffer, table)| {
            let cells = table.columns.iter().flat_map(|(view, _)| view.to_vec()).enumerate();
            cells.filter_map(move |(cell, datum)| Some(weight(buffer, cell) * datum.constant().as_float()?))
        });
        Ok(terms.sum())
    }

    /// The derivative of that along each number of each buffer. `args` gives new arguments for a function's parameters.
    pub fn gradients(
        &self,
        machine: &mut Machine,
        args: impl Fn(&dreamc_ir::Function) -> Vec<Datum>,
        seed: f64,
    ) -> Result<Vec<Vec<f64>>, String> {
        let module = &self.reverse.module;
        let functions = Default::default();
        let mut own = Machine::new(module, &functions);
        (own.limit, own.jitter) = (machine.limit, machine.jitter);
        let reverse = &module.functions[module.shaders[0].function];
        let mut all = args(reverse);
        let lengths: Vec<usize> = tables(&all).map(|table| table.len).collect();

        let shadows =
            reverse.param_types().skip(all.len()).zip(&self.reverse.gradients).map(|(ty, &buffer)| {
                let leaves = module.shape(ty.as_buffer().expect("a buffer")).leaves();
                let places = leaves.iter().map(|leaf| Place { item: leaf.scalar.into(), len: leaf.cells() });
                let table = Table::zeros(places, lengths[buffer]);
                let cells = table.columns.iter().flat_map(|(view, cells)| {
                    (0..(table.len as u32 * cells).into()).map(move |at| (view, at))
                });
                for (cell, (view, at)) in cells.enumerate().filter(|_| self.buffers[buffer].0) {
                    view.store(at, Datum::float(seed * weight(buffer, cell)));
                }
                Datum::Table(Rc::new(table))
            });
        let shadows: Vec<Datum> = shadows.collect();
        all.extend(shadows.clone());
        all.extend(self.reverse.log.map(|log| self.log(&mut own, &args, log.words)).transpose()?);
        let outcome = own.dispatch(reverse, &all, self.grid, true, Detached::Pass);
        machine.operations += own.operations;
        outcome?;

        let gradients = self.buffers.iter().enumerate().map(|(buffer, &(_, layer))| {
            let parts = self.reverse.gradients.iter().zip(&shadows).filter(|(of, _)| **of == buffer);
            let parts: Vec<Vec<f64>> = parts.map(|(_, shadow)| shadow.numbers()).collect();
            let Some(layer) = layer else { return parts.concat() };
            let mut packed = vec![0.0; lengths[buffer]];
            for (row, column) in
                (0..layer.outputs).flat_map(|row| (0..=layer.inputs).map(move |column| (row, column)))
            {
                let (part, cell) =
                    if column < layer.inputs { (0, row * layer.inputs + column) } else { (1, row) };
                packed[layer.index(row, column) as usize] = parts[part][cell as usize];
            }
            packed
        });
        Ok(gradients.map(|numbers| numbers.into_iter().map(|slope| slope / seed).collect()).collect())
    }

    fn log(
        &self,
        machine: &mut Machine,
        args: &impl Fn(&dreamc_ir::Function) -> Vec<Datum>,
        words: Option<u32>,
    ) -> Result<Datum, String> {
        let module = &self.reverse.module;
        let logging = &module.functions[module.shaders[1].function];
        let mut words = words.map_or(GUESSED_WORDS, |words| words as usize);
        loop {
            let word = Place { item: Scalar::U32.into(), len: 1 };
            let log =
                Datum::Table(Rc::new(Table::zeros([word].into_iter(), 1 + words * self.grid.threads())));
            machine.dispatch(
                logging,
                &[args(logging), vec![log.clone()]].concat(),
                self.grid,
                false,
                Detached::Pass,
            )?;
            match log.numbers()[0] as usize {
                0 => return Ok(log),
                wanted => words = wanted,
            }
        }
    }
}

fn buffers_of(shader: &Shader) -> impl Iterator<Item = (bool, Option<dreamc_ir::LayerShape>)> {
    shader.params.iter().filter_map(|param| match param.kind {
        ShaderParamKind::Buffer { readonly, .. } => Some((!readonly, param.layer)),
        ShaderParamKind::Value(_) => None,
    })
}

fn tables(args: &[Datum]) -> impl Iterator<Item = &Table> {
    args.iter().filter_map(|arg| if let Datum::Table(table) = arg { Some(&**table) } else { None })
}

/// From 0.5 to 1.5, and different for neighbours.
fn weight(buffer: usize, cell: usize) -> f64 {
    0.5 + ((cell + 7 * buffer + 1) as f64 * 0.618_034).fract()
}
