//! What a plan's code takes for granted of its device, in a form that a host can check.

use crate::code::{self, has_tiles};
use crate::features::{ANY_SUBGROUP, VulkanFeature};
use crate::{Code, Devices, Format};
use dreamc_diagnostics::Diagnostic;
use dreamc_ir::{Op, any_inst};
use dreamc_plan::{CellOrder, Feature, Plan};
use serde_json::{Map, Value, json};

pub(crate) struct Assumptions {
    /// Reflection's `features`.
    pub features: Vec<Value>,
    /// Reflection's `assumes`.
    pub facts: Map<String, Value>,
    /// The shader that shows whether threads hold a tile's cells as the plan takes them to.
    pub probe: Option<Code>,
}

impl Assumptions {
    pub fn of(plan: &Plan, devices: &Devices) -> Result<Self, Diagnostic> {
        let Devices { format, profile, modes, .. } = devices;
        let is_vulkan = *format == Format::SpirV;
        let has_tiles = plan.passes.iter().any(has_tiles);
        let is_on_warps = plan
            .passes
            .iter()
            .any(|pass| any_inst(&pass.function.body.insts, |inst| matches!(inst.op, Op::Warp(_))));

        let mut features = plan.features.clone();
        features.extend(has_tiles.then_some(Feature::CooperativeMatrices));
        features.extend((has_tiles && is_vulkan).then_some(Feature::Subgroups));
        features.extend((!plan.arranged.is_empty()).then_some(Feature::CooperativeVectors));
        let has_subgroups = has_tiles || features.contains(&Feature::Subgroups);
        let has_halves = features.contains(&Feature::Float16);
        let declared = [
            (!modes.keeps_nan.is_empty()).then_some(VulkanFeature::InfNanPreserve),
            (modes.rounds_halves && has_halves).then_some(VulkanFeature::Float16Rte),
            (modes.keeps_subnormal_halves && has_halves).then_some(VulkanFeature::Float16DenormPreserve),
            (modes.reconverges && has_subgroups).then_some(VulkanFeature::MaximalReconvergence),
            modes.has_raw_access.then_some(VulkanFeature::RawAccessChains),
        ];
        let declared = declared.into_iter().flatten().map(|feature| feature.name().into());
        let features = features.into_iter().map(|feature| json!(feature)).chain(declared).collect();

        let mut facts = Map::new();
        if has_subgroups && profile.subgroup_sizes != ANY_SUBGROUP {
            facts.insert("subgroup_sizes".into(), json!(profile.subgroup_sizes));
        }
        if has_tiles {
            facts.insert("tile_side".into(), json!(profile.tile_side));
        }
        // Each kind of driver misreads the other's subgroup barriers, and only tiles have those.
        if has_tiles && is_vulkan {
            facts.insert("software_driver".into(), profile.lockstep_subgroups.into());
        }
        let mut probe = None;
        if let (true, Some(order), Some(mut asking)) =
            (is_vulkan && is_on_warps, profile.cell_order, CellOrder::probe(profile))
        {
            asking.passes[0].name = format!("{}.probe", plan.name);
            let code = probe.insert(code::write(&asking, &asking.passes[0], devices)?);
            let about =
                json!({ "file": code.file, "entry_point": code.entry_point, "floats": order.answers() });
            facts.insert("probe".into(), about);
        }
        Ok(Self { features, facts, probe })
    }
}
