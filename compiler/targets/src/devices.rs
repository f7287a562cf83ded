//! The devices that a build is for: those of a target, or those among them that have some features.

use crate::Format;
use crate::features::{ANY_SUBGROUP, DeviceFeatures, Limit, Named, VulkanFeature};
use dreamc_naga::ExecutionModes;
use dreamc_plan::{Feature, Optimizer, Profile};
use std::ops::RangeInclusive;

/// More than any GPU gives a workgroup.
const MOST_WORKGROUP_BYTES: u64 = 256 << 10;
const MOST_WORKGROUP_THREADS: u64 = 1024;
/// Plans number the scalars of a buffer with an `int`.
const MOST_BINDING_BYTES: u64 = 4 << 30;
const FLOAT_WIDTHS: [u32; 3] = [16, 32, 64];

#[derive(Clone, Debug)]
pub struct Devices {
    pub format: Format,
    pub profile: Profile,
    pub modes: ExecutionModes,
    pub features: DeviceFeatures,
}

/// From what every device of the target has, to the most that a build can use.
fn range(format: Format, limit: Limit) -> RangeInclusive<u64> {
    let least = limit.of(&format.profile().limits);
    least..=match (format, limit) {
        (Format::SpirV | Format::Wgsl | Format::Cuda, Limit::WorkgroupBytes) => MOST_WORKGROUP_BYTES,
        (Format::SpirV | Format::Wgsl, Limit::WorkgroupThreads) => MOST_WORKGROUP_THREADS,
        (Format::SpirV | Format::Wgsl, Limit::StorageBuffers) => u32::MAX.into(),
        (_, Limit::BindingBytes) => MOST_BINDING_BYTES,
        _ => least,
    }
}

impl Devices {
    pub fn all(format: Format) -> Self {
        let (modes, features) = Default::default();
        Self { format, profile: format.profile(), modes, features }
    }

    /// It fails, with a sentence that says why, if the target cannot use one of the features.
    pub fn having(format: Format, features: &DeviceFeatures) -> Result<Self, String> {
        let mut devices = Self { features: features.clone(), ..Self::all(format) };
        // An architecture decides what else a device has, so it comes first.
        let mut ordered = features.0.clone();
        ordered.sort_by_key(|named| !matches!(named, Named::Architecture(_)));
        let refuse =
            |named: Named, why: String| format!("a build for `{}` cannot use `{named}`{why}", format.name());
        for &named in &ordered {
            devices.assume(named).map_err(|why| refuse(named, why))?;
        }
        match ordered.into_iter().find_map(|named| Some((named, devices.lacking_for(named)?))) {
            Some((named, other)) => Err(refuse(named, format!(" without {other}"))),
            None => Ok(devices),
        }
    }

    /// The error is the rest of a sentence.
    fn assume(&mut self, named: Named) -> Result<(), String> {
        let Self { format, profile, modes, .. } = self;
        let is_vulkan = *format == Format::SpirV;
        let because = |why: &str| Err(format!(", since {why}"));
        match named {
            Named::Plain(Feature::Subgroups) => profile.subgroup_sums = true,
            Named::SubgroupSizes(least, most) if profile.subgroup_sizes == ANY_SUBGROUP => {
                (profile.subgroup_sums, profile.subgroup_sizes) = (true, (least, most));
            }
            Named::SubgroupSizes(least, most) if (least..=most).contains(&profile.subgroup_sizes.0) => {}
            Named::SubgroupSizes(..) => {
                return because(&format!("its subgroups have {} threads", profile.subgroup_sizes.0));
            }
            Named::TileSide(side) if is_vulkan => profile.tile_side = Some(side),
            Named::Plain(Feature::CooperativeMatrices) if is_vulkan => {
                let advice = "write `cooperative_matrices=16` or `=8`, as `dreamc devices --features` does";
                return Err(format!(" without the side of the devices' tiles; {advice}"));
            }
            Named::Plain(Feature::CooperativeMatrices) | Named::TileSide(_) => match profile.tile_side {
                None => return because("it has no tiles"),
                Some(side) if matches!(named, Named::TileSide(other) if other != side) => {
                    return because(&format!("the side of its tiles is {side}"));
                }
                Some(_) => {}
            },
            Named::Fragments(order) if profile.cell_order == Some(order) => {}
            Named::Fragments(_) | Named::Plain(Feature::CooperativeVectors) | Named::Vulkan(_)
                if !is_vulkan =>
            {
                return because("that is for `spirv`");
            }
            Named::Fragments(order) => profile.cell_order = Some(order),
            Named::Plain(Feature::CooperativeVectors) => profile.cooperative_vectors = true,
            Named::Plain(Feature::FloatAtomics) if is_vulkan => {
                _ = profile.features.insert(Feature::FloatAtomics)
            }
            Named::Plain(feature) if profile.has(feature) => {}
            Named::Plain(_) => return because("its language lacks that"),
            // With a mode that only the SPIR-V has, no caller takes the naga module, which lets a driver regroup floats.
            Named::Vulkan(VulkanFeature::InfNanPreserve) => {
                (modes.keeps_nan, profile.optimizer) = (FLOAT_WIDTHS.into(), Optimizer::Restrained);
            }
            Named::Vulkan(VulkanFeature::Float16Rte) => modes.rounds_halves = true,
            Named::Vulkan(VulkanFeature::Float16DenormPreserve) => modes.keeps_subnormal_halves = true,
            Named::Vulkan(VulkanFeature::MaximalReconvergence) => modes.reconverges = true,
            Named::Vulkan(VulkanFeature::RawAccessChains) => modes.has_raw_access = true,
            Named::Vulkan(VulkanFeature::SoftwareDriver) => profile.lockstep_subgroups = true,
            Named::Architecture(_) if *format != Format::Cuda => return because("that is for `cuda`"),
            Named::Architecture(architecture) if architecture < dreamc_cuda::OLDEST_ARCHITECTURE => {
                return because(&format!(
                    "its code needs `sm_{}` or later",
                    dreamc_cuda::OLDEST_ARCHITECTURE
                ));
            }
            Named::Architecture(architecture) => {
                let own = dreamc_cuda::device_profile(architecture, profile.limits.workgroup_bytes);
                *profile = Profile { name: profile.name.clone(), ..own };
            }
            Named::Limit(limit, value) => match range(*format, limit).into_inner() {
                (least, most) if (least..=most).contains(&value) => limit.set(&mut profile.limits, value),
                (least, most) if least == most => return because(&format!("that is always {least}")),
                (least, most) => return because(&format!("that runs from {least} to {most}")),
            },
        }
        Ok(())
    }

    /// What else must be named, for `named` to mean anything.
    fn lacking_for(&self, named: Named) -> Option<&'static str> {
        let Profile { subgroup_sizes, tile_side, .. } = self.profile;
        match named {
            _ if self.format != Format::SpirV => None,
            Named::TileSide(_) if subgroup_sizes == ANY_SUBGROUP => {
                Some("the size of the devices' subgroups, as in `subgroups=32`")
            }
            Named::Fragments(_) if (subgroup_sizes, tile_side) != ((32, 32), Some(16)) => {
                Some("`cooperative_matrices=16` and `subgroups=32`")
            }
            _ => None,
        }
    }

    /// Whether the SPIR-V says things that its naga module cannot, and is wrong without them.
    pub(crate) fn outgrows_naga(&self) -> bool {
        let Profile { tile_side, cooperative_vectors, optimizer, .. } = self.profile;
        self.format == Format::SpirV
            && (tile_side.is_some() || cooperative_vectors || optimizer != Optimizer::Free)
    }
}

impl DeviceFeatures {
    /// All that a build can use of a device at hand. The CPU device has no target, and so none.
    pub fn of(profile: &Profile, modes: &ExecutionModes) -> Self {
        let Some(format) = Format::ALL.into_iter().find(|format| Some(format.target()) == profile.target)
        else {
            return Self::default();
        };
        let (least, most) = profile.subgroup_sizes;
        let has_sizes = profile.has(Feature::Subgroups) && least >= ANY_SUBGROUP.0 && most <= ANY_SUBGROUP.1;
        let found = [
            dreamc_cuda::architecture_of(profile).map(Named::Architecture),
            profile.has(Feature::FloatAtomics).then_some(Named::Plain(Feature::FloatAtomics)),
            has_sizes.then_some(Named::SubgroupSizes(least, most)),
            profile.tile_side.map(Named::TileSide),
            profile.cell_order.filter(|_| format == Format::SpirV).map(Named::Fragments),
            profile.cooperative_vectors.then_some(Named::Plain(Feature::CooperativeVectors)),
            (modes.keeps_nan == FLOAT_WIDTHS).then_some(Named::Vulkan(VulkanFeature::InfNanPreserve)),
            modes.rounds_halves.then_some(Named::Vulkan(VulkanFeature::Float16Rte)),
            modes.keeps_subnormal_halves.then_some(Named::Vulkan(VulkanFeature::Float16DenormPreserve)),
            modes.reconverges.then_some(Named::Vulkan(VulkanFeature::MaximalReconvergence)),
            modes.has_raw_access.then_some(Named::Vulkan(VulkanFeature::RawAccessChains)),
            profile.lockstep_subgroups.then_some(Named::Vulkan(VulkanFeature::SoftwareDriver)),
        ];
        let limits = Limit::ALL.into_iter().filter_map(|limit| {
            let (least, most) = range(format, limit).into_inner();
            let value = limit.of(&profile.limits).min(most);
            (value > least).then_some(Named::Limit(limit, value))
        });
        let mut usable = Self::default();
        for named in found.into_iter().flatten().chain(limits) {
            usable.0.push(named);
            if Devices::having(format, &usable).is_err() {
                usable.0.pop();
            }
        }
        usable
    }
}
