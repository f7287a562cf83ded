//! Plans and compiles each shader once for a device and a kind of dispatch.

use super::{CompiledPlan, Device, GpuError, Launch, lock};
use dreamc_ir::{Module, Shader};
use dreamc_plan::{Contract, Extents, GridKind, Indexing, Plan, Profile, Variant};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The passes recurse over a shader's nesting. Only the part that they touch is ever committed.
const COMPILER_STACK_BYTES: usize = 1 << 30;
/// Past this many for one shader, the kept proofs are forgotten.
const MOST_PROOFS: usize = 256;

/// By the address of a module, and a shader's position in it.
#[derive(Default)]
pub(super) struct Cache(FxHashMap<(usize, usize), Entry>);

struct Entry {
    /// Keeps another module from taking its address.
    _module: Arc<Module>,
    contract: Arc<Contract>,
    variants: FxHashMap<Variant, Result<Arc<CompiledPlan>, GpuError>>,
    /// Made at the first dispatch on a GPU.
    indexing: Option<Indexing>,
    proofs: FxHashMap<Extents, Vec<usize>>,
}

impl Entry {
    /// The buffer parameters that `launch` is sure to stay inside.
    fn in_range(&mut self, launch: &Launch) -> Result<Vec<usize>, GpuError> {
        let (module, contract) = (&launch.module, &self.contract);
        let shader = &module.shaders[launch.shader];
        let indexing = match &mut self.indexing {
            Some(indexing) => indexing,
            none => none.insert(on_large_stack(&shader.name, || Ok(Indexing::of(module, shader, contract)))?),
        };
        let bits = |&parameter: &usize| {
            bytemuck::pod_read_unaligned::<u32>(
                &launch.values[contract.layout.fields[parameter].offset as usize..][..4],
            )
        };
        let extents = Extents {
            groups: launch.groups.map(|count| count.max(1)),
            lengths: launch.buffers.iter().map(|buffer| buffer.len() as u32).collect(),
            integers: indexing.integers.iter().map(bits).collect(),
        };
        if self.proofs.len() > MOST_PROOFS {
            self.proofs.clear();
        }
        Ok(self.proofs.entry(extents).or_insert_with_key(|extents| indexing.in_range(extents)).clone())
    }
}

impl Cache {
    fn entry(&mut self, module: &Arc<Module>, shader: usize) -> Result<&mut Entry, GpuError> {
        Ok(match self.0.entry((Arc::as_ptr(module).addr(), shader)) {
            std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
            std::collections::hash_map::Entry::Vacant(free) => {
                let contract = Arc::new(Contract::of(module, &module.shaders[shader])?);
                free.insert(Entry {
                    _module: module.clone(),
                    contract,
                    variants: FxHashMap::default(),
                    indexing: None,
                    proofs: FxHashMap::default(),
                })
            }
        })
    }
}

impl Device {
    pub fn contract(&self, module: &Arc<Module>, shader: usize) -> Result<Arc<Contract>, GpuError> {
        Ok(lock(&self.0.kernels).entry(module, shader)?.contract.clone())
    }

    pub(super) fn kernel(
        &self,
        launch: &Launch,
        aliases: Vec<(usize, usize)>,
    ) -> Result<Arc<CompiledPlan>, GpuError> {
        let (module, profile) = (&launch.module, &self.info().profile);
        let mut cache = lock(&self.0.kernels);
        let entry = cache.entry(module, launch.shader)?;
        let mut variant = Variant { aliases, exact: self.is_exact(), ..Variant::default() };
        if !profile.is_cpu() {
            variant.grid =
                GridKind::of(launch.groups, module.shaders[launch.shader].workgroup_size, &profile.limits);
            variant.in_range = entry.in_range(launch)?;
        }
        let Entry { contract, variants, .. } = entry;
        let shader = &module.shaders[launch.shader];
        let compile = |variant: &Variant| {
            on_large_stack(&shader.name, || self.compile(module, shader, contract, variant)).map(Arc::new)
        };
        variants.entry(variant).or_insert_with_key(compile).clone()
    }

    fn compile(
        &self,
        module: &Arc<Module>,
        shader: &Shader,
        contract: &Contract,
        variant: &Variant,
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
        let plan = dreamc_plan::plan(module, shader, contract, &info.profile, variant)?;
        check_needs(&plan, &info.profile)?;
        Ok(CompiledPlan {
            contract: contract.clone(),
            compiled: self.backend().compile(module, &plan)?,
            plan,
        })
    }
}

fn on_large_stack<T: Send>(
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
