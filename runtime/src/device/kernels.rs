//! Plans and compiles each shader once for a device and a kind of dispatch.

use super::{Compiled, CompiledPlan, Device, GpuError, Grid, Launch, Profiler, lock};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Module, Op, Shader, walk};
use dreamc_plan::{
    Access, Contract, Extents, GridKind, Indexing, Input, Plan, Profile, Variant, is_uncrowded,
};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

/// The passes recurse over a shader's nesting. Only the part that they touch is ever committed.
const COMPILER_STACK_BYTES: usize = 1 << 30;
/// Past this many for one shader, the kinds of dispatch that were seen are forgotten.
const MOST_SIGNATURES: usize = 4096;

/// Whoever wants it first compiles it, with no lock held, and only those who want the same one wait.
type Slot = Arc<OnceLock<Result<Arc<CompiledPlan>, GpuError>>>;

/// All that one shader has been compiled to.
pub(super) struct Kernels {
    pub contract: Arc<Contract>,
    /// If there is one, it serves every dispatch that passes no memory twice.
    general: OnceLock<Arc<CompiledPlan>>,
    /// Made at the first dispatch on a GPU.
    indexing: OnceLock<Result<Indexing, GpuError>>,
    /// By the variant, and the read-only parameters that are bound as writable.
    variants: Mutex<FxHashMap<(Variant, Vec<usize>), Slot>>,
    /// By every number of a dispatch that the choice among those rests on.
    signatures: Mutex<FxHashMap<Vec<u32>, Slot>>,
}

impl Kernels {
    fn new(contract: Contract) -> Self {
        let (general, indexing, variants, signatures) = Default::default();
        Self { contract: contract.into(), general, indexing, variants, signatures }
    }

    pub fn get(
        &self,
        device: &Device,
        launch: &Launch,
        aliases: Vec<(usize, usize)>,
        writable: Vec<usize>,
    ) -> Result<Arc<CompiledPlan>, GpuError> {
        if let Some(general) = self.general.get().filter(|_| aliases.is_empty() && writable.is_empty()) {
            return Ok(general.clone());
        }
        let (module, profile) = (&launch.module, &device.info().profile);
        let shader = &module.shaders[launch.shader];
        let indexing = match launch.grid {
            Grid::Groups(groups) if !profile.is_cpu() => {
                let find =
                    || device.compiling(&shader.name, || Ok(Indexing::of(module, shader, &self.contract)));
                Some((groups, self.indexing.get_or_init(find).as_ref().map_err(Clone::clone)?))
            }
            _ => None,
        };
        let axes = launch.grid.buffer().filter(|_| !profile.is_cpu()).map(|counts| counts.len());
        let lengths = || launch.buffers.iter().map(|buffer| buffer.len() as u32);
        let bits = |&parameter: &usize| {
            let offset = self.contract.layout.fields[parameter].offset as usize;
            bytemuck::pod_read_unaligned::<u32>(&launch.values[offset..][..4])
        };

        // Only a texture may be so large.
        let loads_images = launch
            .buffers
            .iter()
            .any(|buffer| buffer.device_bytes(buffer.len()) > profile.limits.binding_bytes);

        let mut signature = Vec::with_capacity(16 + launch.buffers.len());
        signature.extend(
            [axes.unwrap_or(0), aliases.len(), writable.len(), loads_images.into()].map(|count| count as u32),
        );
        let parameters =
            aliases.iter().flat_map(|&pair| <[usize; 2]>::from(pair)).chain(writable.iter().copied());
        signature.extend(parameters.map(|parameter| parameter as u32));
        if let Some((groups, indexing)) = indexing {
            signature.extend(groups.into_iter().chain(lengths()).chain(indexing.integers.iter().map(bits)));
        }
        if let Some(known) = lock(&self.signatures).get(&signature).and_then(|slot| slot.get()) {
            return known.clone();
        }

        let mut variant = Variant { aliases, exact: device.is_exact(), loads_images, ..Variant::default() };
        if let Some((groups, indexing)) = indexing {
            variant.grid = GridKind::of(groups, shader.workgroup_size, &profile.limits);
            let threads = groups
                .into_iter()
                .chain(shader.workgroup_size)
                .fold(1, |all: u64, len| all.saturating_mul(len.into()));
            let summed = self.contract.buffers.iter().zip(&launch.buffers).filter(|(usage, buffer)| {
                usage.access == Access::Add
                    && is_uncrowded(buffer.device_bytes(buffer.len()), buffer.len() as u64, threads)
            });
            variant.uncrowded = summed.map(|(usage, _)| usage.parameter).collect();
            variant.in_range = indexing.in_range(&Extents {
                groups: groups.map(|count| count.max(1)),
                lengths: lengths().collect(),
                integers: indexing.integers.iter().map(bits).collect(),
            });
        } else if let Some(axes) = axes {
            variant.grid = GridKind::Indirect { axes };
        }
        let slot = lock(&self.variants).entry((variant.clone(), writable.clone())).or_default().clone();
        let mut signatures = lock(&self.signatures);
        if signatures.len() > MOST_SIGNATURES {
            signatures.clear();
        }
        signatures.insert(signature, slot.clone());
        drop(signatures);
        let compile = || device.compile(module, shader, &self.contract, &variant, &writable);
        slot.get_or_init(|| device.compiling(&shader.name, compile).map(Arc::new)).clone()
    }
}

impl Device {
    pub fn contract(&self, module: &Arc<Module>, shader: usize) -> Result<Arc<Contract>, GpuError> {
        Ok(self.kernels(module, shader)?.contract.clone())
    }

    pub(super) fn kernels(&self, module: &Arc<Module>, shader: usize) -> Result<Arc<Kernels>, GpuError> {
        self.0
            .kernels
            .get_or_make(module, shader, || Ok(Kernels::new(Contract::of(module, &module.shaders[shader])?)))
    }

    /// Compiles `shader` now, for buffers of any length and any row of workgroups, so that no dispatch compiles it
    /// again. All its accesses are then checked. Its grids must lie along x alone.
    pub fn compile_for_any_size(&self, module: &Arc<Module>, shader: usize) -> Result<(), GpuError> {
        let (kernels, shader) = (self.kernels(module, shader)?, &module.shaders[shader]);
        if kernels.general.get().is_none() {
            let grid = GridKind::Flat { is_large: false };
            let variant = Variant { exact: self.is_exact(), grid, ..Variant::default() };
            let compile = || self.compile(module, shader, &kernels.contract, &variant, &[]);
            _ = kernels.general.set(self.compiling(&shader.name, compile)?.into());
        }
        Ok(())
    }

    /// Has the back end's `code` do the work of the only shader of `module`, which declares parameters and has no body.
    pub(crate) fn bind_native(
        &self,
        module: &Arc<Module>,
        accesses: &[Access],
        code: Compiled,
    ) -> Result<(), GpuError> {
        let (shader, profile) = (&module.shaders[0], &self.info().profile);
        let make = || {
            let mut contract = Contract::of(module, shader)?;
            contract.buffers.iter_mut().zip(accesses).for_each(|(usage, &access)| usage.access = access);
            let plan = dreamc_plan::plan(module, shader, &contract, profile, &Variant::default())?;
            let general = Arc::new(CompiledPlan { contract: contract.clone(), plan, compiled: code }).into();
            Ok(Kernels { general, ..Kernels::new(contract) })
        };
        self.0.kernels.get_or_make(module, 0, make).map(drop)
    }

    /// From now on `profiler` gets the time of each step in compiling a shader.
    pub fn profile_compiler(&self, profiler: Profiler) {
        *lock(&self.0.compile_profiler) = Some(profiler);
    }

    /// Does a step in compiling `shader`.
    pub(crate) fn compiling<T: Send>(
        &self,
        shader: &str,
        step: impl FnOnce() -> Result<T, GpuError> + Send,
    ) -> Result<T, GpuError> {
        let start = Instant::now();
        let outcome = on_large_stack(shader, step);
        if let Some(profiler) = &mut *lock(&self.0.compile_profiler) {
            profiler(shader, start.elapsed());
        }
        outcome
    }

    fn compile(
        &self,
        module: &Arc<Module>,
        shader: &Shader,
        contract: &Contract,
        variant: &Variant,
        writable: &[usize],
    ) -> Result<CompiledPlan, GpuError> {
        let info = self.info();
        if info.profile.target.is_some_and(|target| !shader.is_built_for(target)) {
            return Err(GpuError::BackendNotCompiled(info.backend));
        }
        let threads =
            shader.workgroup_size.iter().fold(1u64, |threads, &len| threads.saturating_mul(len.into()));
        within(
            &shader.name,
            "threads in a workgroup",
            threads,
            info.profile.limits.workgroup_threads.into(),
        )?;
        let mut plan = dreamc_plan::plan(module, shader, contract, &info.profile, variant)?;
        for pass in &mut plan.passes {
            for binding in &mut pass.bindings {
                let input = pass.inputs[binding.input];
                binding.readonly &= !writable.iter().any(|&parameter| input == Input::Parameter(parameter));
            }
        }
        if shader.is_reverse {
            check_reverse(module, shader, &plan, &info.profile)?;
        }
        check_needs(&plan, &info.profile)?;
        Ok(CompiledPlan {
            contract: contract.clone(),
            compiled: self.backend().compile(module, &plan)?,
            plan,
        })
    }
}

pub(crate) fn on_large_stack<T: Send>(
    shader: &str,
    work: impl FnOnce() -> Result<T, GpuError> + Send,
) -> Result<T, GpuError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, work);
        let thread =
            thread.map_err(|error| GpuError::OutOfMemory(format!("cannot compile `{shader}`: {error}")))?;
        thread.join().unwrap_or_else(|_| {
            Err(GpuError::Validation(format!(
                "internal error while compiling `{shader}`: this is a fault in dreamc"
            )))
        })
    })
}

/// A reverse can pass a limit that its shader keeps to, so the error speaks of that shader.
fn check_reverse(module: &Module, reverse: &Shader, plan: &Plan, profile: &Profile) -> Result<(), GpuError> {
    let (needed, allowed) = (plan.limits.workgroup_bytes, profile.limits.workgroup_bytes);
    if needed <= allowed {
        return Ok(());
    }
    let name = reverse.name.rsplit_once('.').map_or(&*reverse.name, |(original, _)| original);
    let (function, mut array) = (&module.functions[reverse.function], None);
    walk(&function.body.insts, &mut |inst| {
        array = array.or(matches!(inst.op, Op::WorkgroupArray { .. }).then_some(inst.span));
    });
    let message = format!(
        "the reverse of `{name}` needs {needed} bytes of workgroup memory, but this device allows {allowed}"
    );
    Err(Diagnostic::error(dreamc_autodiff::codes::IRREVERSIBLE, message)
        .label(array.unwrap_or(function.span), "each workgroup array needs as much again for its gradients")
        .help("make the arrays smaller, or keep those values in a buffer")
        .into())
}

fn check_needs(plan: &Plan, profile: &Profile) -> Result<(), GpuError> {
    if let Some(&feature) = plan.features.difference(&profile.features).next() {
        return Err(GpuError::UnsupportedCapability(feature));
    }
    let (needed, allowed) = (plan.limits, profile.limits);
    within(&plan.name, "bytes of workgroup memory", needed.workgroup_bytes, allowed.workgroup_bytes)?;
    within(&plan.name, "buffer bindings", needed.storage_buffers.into(), allowed.storage_buffers.into())?;
    within(&plan.name, "bytes in one binding", needed.binding_bytes, allowed.binding_bytes)
}

fn within(shader: &str, what: &str, needed: u64, allowed: u64) -> Result<(), GpuError> {
    if needed <= allowed {
        return Ok(());
    }
    Err(GpuError::Validation(format!("`{shader}` needs {needed} {what}, but this device allows {allowed}")))
}
