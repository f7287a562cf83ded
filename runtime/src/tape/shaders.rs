//! What tapes have worked out about each shader of a device.

use super::coverage::{self, Extents};
use super::flows::Flows;
use crate::device::{Buffer, Device, GpuError, Grid, Launch, lock};
use dreamc_autodiff::{Log, Wanted, reverse_shader};
use dreamc_diagnostics::Span;
use dreamc_ir::{Module, Scalar};
use dreamc_plan::Contract;
use rustc_hash::FxHashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

/// Past this many for one shader, the proofs are forgotten.
const MOST_PROOFS: usize = 4096;
/// The words for each thread with which a log of no known size starts.
const FIRST_LOG_WORDS: u32 = 8;

pub(super) struct Facts {
    pub contract: Arc<Contract>,
    /// They leave out the report of its assertions.
    pub flows: Flows,
    /// By the numbers of a dispatch that they rest on.
    proofs: Mutex<FxHashMap<Vec<u32>, Arc<[bool]>>>,
    reverses: Mutex<FxHashMap<Wanted, Result<Arc<Reversed>, GpuError>>>,
}

/// A shader's reverse, as [`dreamc_autodiff::Reverse`] describes it.
pub(super) struct Reversed {
    pub module: Arc<Module>,
    pub gradients: Vec<usize>,
    pub saved: Vec<bool>,
    pub log: Option<Log>,
    /// The lines whose values the log holds.
    pub logged: Vec<Span>,
    /// The words of the log for each thread: their bound, or else the most that were wanted so far.
    pub log_words: AtomicU32,
    /// The size of the arguments of each of the module's shaders.
    value_bytes: Vec<usize>,
}

impl Device {
    pub(super) fn facts(&self, launch: &Launch) -> Result<Arc<Facts>, GpuError> {
        self.tapes().shaders.get_or_make(&launch.module, launch.shader, || {
            let (module, shader) = (&launch.module, &launch.module.shaders[launch.shader]);
            let contract = self.contract(module, launch.shader)?;
            let flows = self.compiling(&shader.name, || Ok(Flows::of(module, shader, &contract)))?;
            let (proofs, reverses) = Default::default();
            Ok(Facts { contract, flows, proofs, reverses })
        })
    }
}

impl Facts {
    /// For each buffer, whether `launch` is sure to store all its elements, and reads none through that parameter.
    pub fn overwritten(&self, launch: &Launch) -> Arc<[bool]> {
        let shader = &launch.module.shaders[launch.shader];
        let function = &launch.module.functions[shader.function];
        let groups = if let Grid::Groups(groups) = launch.grid { groups } else { [0; 3] };
        let integers = self.flows.deciders.iter().filter_map(|&parameter| {
            let bytes = &launch.values[self.contract.layout.fields[parameter].offset as usize..];
            let value = function.body.params[parameter];
            let number: i64 = match function.ty(value).as_scalar()? {
                Scalar::Bool => bytes[0].into(),
                Scalar::I32 => bytemuck::pod_read_unaligned::<i32>(&bytes[..4]).into(),
                Scalar::U32 => bytemuck::pod_read_unaligned::<u32>(&bytes[..4]).into(),
                _ => return None,
            };
            Some((value, number))
        });
        let buffers = self.contract.buffers.iter().map(|usage| function.body.params[usage.parameter]);
        let arguments = integers.chain(buffers.clone().zip(launch.buffers.iter().map(|it| it.len() as i64)));
        let key: Vec<u32> =
            groups.into_iter().chain(arguments.clone().map(|(_, number)| number as u32)).collect();

        let mut proofs = lock(&self.proofs);
        if proofs.len() > MOST_PROOFS {
            proofs.clear();
        }
        let prove = || {
            let threads =
                [0, 1, 2].map(|axis| i64::from(groups[axis]) * i64::from(shader.workgroup_size[axis]));
            let extents = Extents { threads, groups, arguments: &arguments.collect() };
            let all = self.flows.buffers.iter().zip(buffers).zip(&launch.buffers);
            all.map(|((flow, buffer), view)| {
                !groups.contains(&0)
                    && flow.writes
                    && !flow.reads
                    && !flow.is_atomic
                    && coverage::stores_all(function, &extents, buffer, view.element())
            })
            .collect()
        };
        proofs.entry(key).or_insert_with(prove).clone()
    }

    pub fn reverse(
        &self,
        device: &Device,
        launch: &Launch,
        wanted: Wanted,
    ) -> Result<Arc<Reversed>, GpuError> {
        let derive = |wanted: &Wanted| {
            let name = &launch.module.shaders[launch.shader].name;
            let reverse =
                device.compiling(name, || Ok(reverse_shader(&launch.module, launch.shader, wanted)?))?;
            let module = Arc::new(reverse.module);
            let value_bytes = (0..module.shaders.len())
                .map(|shader| Ok(device.contract(&module, shader)?.layout.stride as usize))
                .collect::<Result<_, GpuError>>()?;
            let log_words = reverse.log.and_then(|log| log.words).unwrap_or(FIRST_LOG_WORDS).into();
            let (gradients, saved, log) = (reverse.gradients, reverse.saved, reverse.log);
            let logged = reverse.report.shader.iter().flat_map(|it| &it.logged).map(|it| it.span).collect();
            Ok(Arc::new(Reversed { module, gradients, saved, log, logged, log_words, value_bytes }))
        };
        lock(&self.reverses).entry(wanted).or_insert_with_key(derive).clone()
    }
}

impl Reversed {
    /// Whether it has a log that can wait until just before the reverse runs.
    pub fn logs_later(&self) -> bool {
        self.log.is_some_and(|log| log.is_repeatable && log.words.is_some())
    }

    /// The reverse of `original`, which already has the buffers that the reverse should read.
    pub fn launch(&self, original: Launch, added: Vec<Buffer>) -> Launch {
        self.in_place_of(original, 0, added)
    }

    /// What does the work of `original`, and fills `log`.
    pub fn logging(&self, original: Launch, log: Buffer) -> Launch {
        self.in_place_of(original, 1, vec![log])
    }

    fn in_place_of(&self, mut launch: Launch, shader: usize, added: Vec<Buffer>) -> Launch {
        launch.buffers.extend(added);
        launch.values.resize(self.value_bytes[shader], 0);
        Launch { module: self.module.clone(), shader, ..launch }
    }
}
