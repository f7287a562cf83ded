//! Writes the Metal Shading Language.

use crate::Translated;
use crate::types::identifier;
use dreamc_diagnostics::Diagnostic;
use dreamc_plan::Pass;
use naga::back::msl::{self, BindSamplerTarget, BindTarget, EntryPointResources, Options, PipelineOptions};
use naga::proc::BoundsCheckPolicies;
use naga::{AddressSpace, ResourceBinding, Scalar, TypeInner};

/// Compilers before Xcode 16 pass over the first of these.
const STRICT_ARITHMETIC: &str = "#pragma METAL fp math_mode(safe)\n#pragma METAL fp contract(off)\n";

/// A kernel. Each binding's number is its buffer slot, and its images and its samplers each count from slot 0.
pub struct Msl {
    pub source: String,
    /// Its name: the pass's, unless MSL reserves that.
    pub kernel: String,
    /// The oldest that compiles it.
    pub version: (u8, u8),
    /// The slot and the bytes of a buffer that naga declares for bounds checks. Nothing reads it.
    pub sizes: Option<(usize, usize)>,
    /// The bytes that the host must give to each `threadgroup` parameter, in order.
    pub workgroup_memory: Vec<u32>,
}

impl Translated {
    pub fn msl(&self, pass: &Pass) -> Result<Msl, Diagnostic> {
        let internal = |error: &dyn std::fmt::Display| Diagnostic::internal(self.span, error);
        let mut module = self.module.clone();
        let name = identifier(&pass.name);
        module.entry_points[0].name = name.clone();

        let globals = || module.global_variables.iter();
        let resources =
            globals().filter(|(_, global)| global.space != AddressSpace::Handle).filter_map(|(_, global)| {
                let mutable = global.space.access().contains(naga::StorageAccess::STORE);
                let buffer = Some(global.binding?.binding as u8);
                Some((global.binding?, BindTarget { buffer, mutable, ..BindTarget::default() }))
            });
        let images = pass.numbered_images().zip(0..).map(|((binding, _), slot)| {
            (binding, BindTarget { texture: Some(slot), ..BindTarget::default() })
        });
        let samplers = pass.numbered_samplers().zip(0..).map(|((binding, _), slot)| {
            (
                binding,
                BindTarget { sampler: Some(BindSamplerTarget::Resource(slot)), ..BindTarget::default() },
            )
        });
        let handles = images.chain(samplers);
        let handles =
            handles.map(|(binding, target)| (ResourceBinding { group: 0, binding: binding as u32 }, target));
        let sizes_slot = pass.bindings.len() + 1;
        let resources = EntryPointResources {
            resources: resources.chain(handles).collect(),
            immediates_buffer: None,
            sizes_buffer: Some(sizes_slot as u8),
        };
        let adds_floats = module.types.iter().any(|(_, ty)| ty.inner == TypeInner::Atomic(Scalar::F32));
        let options = Options {
            lang_version: if adds_floats { (3, 0) } else { (2, 4) },
            per_entry_point_map: [(name, resources)].into(),
            fake_missing_bindings: false,
            bounds_check_policies: BoundsCheckPolicies::default(),
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            emit_int_div_checks: false,
            ..Options::default()
        };
        let (source, mut written) =
            msl::write_string(&module, &self.info, &options, &PipelineOptions::default())
                .map_err(|error| internal(&error))?;

        let used = self.info.get_entry_point(0);
        let shared = globals()
            .filter(|&(handle, global)| global.space == AddressSpace::WorkGroup && !used[handle].is_empty())
            .map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16));
        Ok(Msl {
            source: format!("{STRICT_ARITHMETIC}{source}"),
            kernel: written.entry_point_names.remove(0).map_err(|error| internal(&error))?,
            version: options.lang_version,
            sizes: (!pass.bindings.is_empty()).then_some((sizes_slot, 4 * pass.bindings.len())),
            workgroup_memory: shared.collect(),
        })
    }
}
