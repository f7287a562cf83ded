//! Buffers of one dispatch that share memory.

use super::{Access, Buffer, Device, GpuError, Grid, Launch, Work, lock};
use dreamc_diagnostics::{Origin, Span};
use dreamc_ir::{
    Axis, Binary, Builder, Builtin, Compare, Function, Item, Module, Op, Scalar, Shader, ShaderParam,
    ShaderParamKind, Shape,
};
use dreamc_plan::Contract;
use std::sync::Arc;

const NAME: &str = "add_sums";
const THREADS: u32 = 64;

pub(super) enum Overlap {
    /// The buffer at this position overlaps an earlier one, and the shader only adds to both.
    OfSums(usize),
    Refused(String),
}

/// Checks the buffers against each other, and returns the parameters that may stand for one another.
pub(super) fn check_buffers(contract: &Contract, buffers: &[Buffer]) -> Result<Vec<(usize, usize)>, Overlap> {
    let name = |buffer: usize| &contract.names[contract.buffers[buffer].parameter];
    for &(values, gradients) in &contract.pairs {
        let (wanted, found) = (buffers[values].len(), buffers[gradients].len());
        if wanted != found {
            let (values, gradients) = (name(values), name(gradients));
            return Err(Overlap::Refused(format!(
                "`{values}` has {wanted} elements, but its derivatives `{gradients}` have {found}"
            )));
        }
    }
    let is_used = |&position: &usize| contract.buffers[position].access != Access::Length;
    let mut aliases = Vec::new();
    for again in (0..buffers.len()).filter(is_used) {
        let (later, mut twin) = (&contract.buffers[again], None);
        for first in (0..again).filter(|&first| buffers[first].overlaps(&buffers[again])).filter(is_used) {
            let usage = &contract.buffers[first];
            if !buffers[first].is_same_view(&buffers[again]) {
                return Err(match (usage.access, later.access) {
                    (Access::Read, Access::Read) => continue,
                    (Access::Add, Access::Add) => Overlap::OfSums(again),
                    _ => Overlap::Refused(format!(
                        "the slices passed as `{}` and `{}` overlap, and the shader writes to `{}`",
                        name(first),
                        name(again),
                        name(if later.access.writes() { again } else { first })
                    )),
                });
            }
            let fault = if usage.readonly != later.readonly {
                "only one of them is read-only"
            // Sums meet in any order, so those of two parameters simply add up.
            } else if (usage.atomic || later.atomic) && !(usage.only_summed && later.only_summed) {
                "one of them receives atomics or gradients"
            // Only parameters of one type can stand for one another.
            } else if !usage.readonly && usage.element != later.element {
                "they write to it as different types"
            } else {
                twin = twin.or((!later.readonly).then_some((usage.parameter, later.parameter)));
                continue;
            };
            let (first, again) = (name(first), name(again));
            return Err(Overlap::Refused(format!(
                "one buffer is passed as both `{first}` and `{again}`, and {fault}"
            )));
        }
        aliases.extend(twin);
    }
    Ok(aliases)
}

impl Device {
    /// Does what `launch` does, with the sums for its buffer at `position` gathered elsewhere and added afterwards.
    pub(super) fn with_own_sums(&self, launch: &Launch, position: usize) -> Result<[Work; 3], GpuError> {
        let mut launch = launch.clone();
        let (element, len) = (launch.buffers[position].element().clone(), launch.buffers[position].len());
        let terms = self.allocate_dirty(&element, len)?;
        let sums = std::mem::replace(&mut launch.buffers[position], terms.clone());
        let add = self.addition(&sums, &terms)?;
        Ok([
            Work::Clear { buffer: terms, offset: 0, count: len as i64 },
            Work::Launch(launch),
            Work::Launch(add),
        ])
    }

    /// Adds each of `terms` to its element of `sums`.
    pub(crate) fn addition(&self, sums: &Buffer, terms: &Buffer) -> Result<Launch, GpuError> {
        let module = lock(&self.0.adders)
            .entry(sums.element().clone())
            .or_insert_with_key(|element| Arc::new(adder(element)))
            .clone();
        let values = vec![0; self.contract(&module, 0)?.layout.stride as usize];
        let grid = Grid::Groups([(sums.len() as u32).div_ceil(THREADS), 1, 1]);
        Ok(Launch { module, shader: 0, grid, buffers: vec![sums.clone(), terms.clone()], values })
    }
}

/// A module whose one shader adds its second buffer to its first.
fn adder(element: &Shape) -> Module {
    let (mut module, span) = (Module::default(), Span::default());
    let mut b = Builder::new(Function::new(NAME, span, Origin::Library));
    let (leaves, element) = (element.leaves(), module.intern_shape(element.clone()));
    let params = [("sums", false), ("terms", true)].map(|(name, readonly)| ShaderParam {
        name: name.into(),
        span,
        kind: ShaderParamKind::Buffer { element, readonly },
        layer: None,
    });
    let [sums, terms] = [(); 2].map(|()| b.param(Item::Buffer(element)));
    let (thread, len) =
        (b.builtin(Builtin::GlobalId(Axis::X)), b.value(Op::BufferLength, &[sums], Scalar::I32));
    let exists = b.compare(Compare::Less, thread, len);
    b.when(exists, |b| {
        // No smaller scalar has atomics.
        for (leaf, layout) in (0..).zip(&leaves).filter(|(_, layout)| layout.scalar.bytes() >= 4) {
            b.for_each_cell(layout.cells(), |b, cell| {
                let [old, term] = [sums, terms].map(|buffer| {
                    b.value(Op::BufferLoad { leaf, in_range: false }, &[buffer, thread, cell], layout.scalar)
                });
                let (sum, changes) =
                    (b.binary(Binary::Add, old, term), b.compare_with(Compare::NotEqual, term, 0.0));
                b.when(changes, |b| {
                    _ = b.emit(Op::BufferStore { leaf, in_range: false }, &[sums, thread, cell, sum], &[])
                });
            });
        }
    });
    let function = module.functions.alloc(b.finish(Vec::new()));
    module.shaders.push(Shader {
        name: NAME.into(),
        function,
        workgroup_size: [THREADS, 1, 1],
        params: params.into(),
        bundles: Vec::new(),
        targets: None,
        is_differentiable: false,
        is_reverse: false,
    });
    module
}
