//! What a build is told of its users' devices, and how that is spelt.

use dreamc_plan::{CellOrder, Feature, Limits};
use std::fmt;
use std::str::FromStr;

/// A list such as `float_atomics,subgroups=32`. It is empty by default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceFeatures(pub(crate) Vec<Named>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Named {
    Plain(Feature),
    /// The least and the most threads in a subgroup.
    SubgroupSizes(u32, u32),
    TileSide(u32),
    Fragments(CellOrder),
    Vulkan(VulkanFeature),
    /// A compute capability of CUDA's, such as 90.
    Architecture(u32),
    Limit(Limit, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VulkanFeature {
    InfNanPreserve,
    Float16Rte,
    Float16DenormPreserve,
    MaximalReconvergence,
    RawAccessChains,
    SoftwareDriver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Limit {
    WorkgroupThreads,
    WorkgroupBytes,
    StorageBuffers,
    BindingBytes,
}

/// The sizes that a subgroup has on any device.
pub(crate) const ANY_SUBGROUP: (u32, u32) = (4, 128);

impl VulkanFeature {
    const ALL: [Self; 6] = [
        Self::InfNanPreserve,
        Self::Float16Rte,
        Self::Float16DenormPreserve,
        Self::MaximalReconvergence,
        Self::RawAccessChains,
        Self::SoftwareDriver,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::InfNanPreserve => "inf_nan_preserve",
            Self::Float16Rte => "float16_rte",
            Self::Float16DenormPreserve => "float16_denorm_preserve",
            Self::MaximalReconvergence => "maximal_reconvergence",
            Self::RawAccessChains => "raw_access_chains",
            Self::SoftwareDriver => "software_driver",
        }
    }
}

impl Limit {
    pub const ALL: [Self; 4] =
        [Self::WorkgroupThreads, Self::WorkgroupBytes, Self::StorageBuffers, Self::BindingBytes];

    fn name(self) -> &'static str {
        match self {
            Self::WorkgroupThreads => "workgroup_threads",
            Self::WorkgroupBytes => "workgroup_bytes",
            Self::StorageBuffers => "storage_buffers",
            Self::BindingBytes => "binding_bytes",
        }
    }

    pub fn of(self, limits: &Limits) -> u64 {
        match self {
            Self::WorkgroupThreads => limits.workgroup_threads.into(),
            Self::WorkgroupBytes => limits.workgroup_bytes,
            Self::StorageBuffers => limits.storage_buffers.into(),
            Self::BindingBytes => limits.binding_bytes,
        }
    }

    /// `value` is one that the limit's field can hold.
    pub fn set(self, limits: &mut Limits, value: u64) {
        match self {
            Self::WorkgroupThreads => limits.workgroup_threads = value as u32,
            Self::WorkgroupBytes => limits.workgroup_bytes = value,
            Self::StorageBuffers => limits.storage_buffers = value as u32,
            Self::BindingBytes => limits.binding_bytes = value,
        }
    }
}

/// As reflection spells it.
fn name_of(feature: Feature) -> String {
    serde_json::json!(feature).as_str().unwrap_or_default().into()
}

impl Named {
    /// What stands before its value.
    pub fn name(self) -> String {
        match self {
            Self::Plain(feature) => name_of(feature),
            Self::SubgroupSizes(..) => name_of(Feature::Subgroups),
            Self::TileSide(_) => name_of(Feature::CooperativeMatrices),
            Self::Fragments(_) => "fragments".into(),
            Self::Vulkan(feature) => feature.name().into(),
            Self::Architecture(_) => "sm".into(),
            Self::Limit(limit, _) => limit.name().into(),
        }
    }

    fn without_values() -> impl Iterator<Item = Self> {
        let plain = Feature::ALL.map(Self::Plain).into_iter();
        plain.chain([Self::Fragments(CellOrder::AS_DESCRIBED)]).chain(VulkanFeature::ALL.map(Self::Vulkan))
    }

    fn parse(word: &str) -> Result<Self, String> {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let (found, form) = if let Some(limit) = Limit::ALL.into_iter().find(|it| it.name() == name) {
            (value.parse().ok().map(|value| Self::Limit(limit, value)), "needs `=` and a whole number")
        } else if let Some(digits) = word.strip_prefix("sm_") {
            (digits.parse().ok().map(Self::Architecture), "is no compute capability, such as `sm_90`")
        } else {
            match Self::without_values().find(|it| it.name() == name).ok_or_else(|| unknown(name))? {
                bare if name == word => return Ok(bare),
                Self::Plain(Feature::Subgroups) => {
                    (subgroup_sizes(value), "needs a power of two from 4 to 128, or two such as `32-64`")
                }
                Self::Plain(Feature::CooperativeMatrices) => (
                    value.parse().ok().filter(|side| [8, 16].contains(side)).map(Self::TileSide),
                    "needs 8 or 16, the side of a tile",
                ),
                Self::Fragments(_) => {
                    (cell_order(value).map(Self::Fragments), "needs an order such as `0123.0123.0213`")
                }
                _ => (None, "takes no value"),
            }
        };
        found.ok_or_else(|| format!("`{word}` {form}"))
    }
}

fn unknown(name: &str) -> String {
    let names = Named::without_values().map(Named::name).chain(["sm_NN".into()]);
    let names: Vec<String> = names.chain(Limit::ALL.map(|limit| limit.name().into())).collect();
    format!("no feature is named `{name}`; there are {}", names.join(", "))
}

fn subgroup_sizes(text: &str) -> Option<Named> {
    let size = |text: &str| {
        let sizes = ANY_SUBGROUP.0..=ANY_SUBGROUP.1;
        text.parse().ok().filter(|size: &u32| size.is_power_of_two() && sizes.contains(size))
    };
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let (least, most) = (size(least)?, size(most)?);
    (least <= most).then_some(Named::SubgroupSizes(least, most))
}

fn cell_order(text: &str) -> Option<CellOrder> {
    let pairs = |digits: &str| {
        let pairs = digits.chars().map(|digit| Some(digit.to_digit(10)? as usize));
        pairs.collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    CellOrder::new(text.split('.').map(pairs).collect::<Option<Vec<_>>>()?.try_into().ok()?)
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())?;
        match *self {
            Self::SubgroupSizes(least, most) if least < most => write!(f, "={least}-{most}"),
            Self::SubgroupSizes(size, _) | Self::TileSide(size) => write!(f, "={size}"),
            Self::Fragments(order) if order != CellOrder::AS_DESCRIBED => {
                let kinds = order.pairs().map(|pairs| pairs.map(|pair| pair.to_string()).concat());
                write!(f, "={}", kinds.join("."))
            }
            Self::Architecture(architecture) => write!(f, "_{architecture}"),
            Self::Limit(_, value) => write!(f, "={value}"),
            Self::Plain(_) | Self::Fragments(_) | Self::Vulkan(_) => Ok(()),
        }
    }
}

impl FromStr for DeviceFeatures {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all: Vec<Named> = Vec::new();
        for word in text.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            let named = Named::parse(word)?;
            if let Some(first) = all.iter().find(|first| first.name() == named.name()) {
                return Err(format!("`{first}` and `{named}` name the same feature; keep one"));
            }
            all.push(named);
        }
        Ok(Self(all))
    }
}

impl fmt::Display for DeviceFeatures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Named::to_string).collect::<Vec<_>>().join(","))
    }
}
