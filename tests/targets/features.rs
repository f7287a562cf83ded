//! Builds for devices with named features.

use super::host::list;
use crate::support::{Scratch, compile, gpu_devices};
use dreamc_naga::ExecutionModes;
use dreamc_plan::{
    CellOrder, Contract, Extents, Feature, GridKind, Indexing, Limits, Optimizer, Profile, Variant,
};
use dreamc_runtime::device::{BackendKind, Device, Request};
use dreamc_targets::{DeviceFeatures, Devices, Format, build_for};
use rspirv::dr::Operand;
use serde_json::json;

const NETWORKS: &str = include_str!("../../benches/mlp.dream");

pub const NVIDIA: &str = "float_atomics,subgroups=32,cooperative_matrices=16,fragments,cooperative_vectors,\
    inf_nan_preserve,float16_rte,float16_denorm_preserve,maximal_reconvergence,raw_access_chains,\
    workgroup_threads=1024,workgroup_bytes=49152,storage_buffers=1048576,binding_bytes=2147483644";

pub fn having(format: Format, features: &str) -> Devices {
    Devices::having(format, &features.parse().unwrap()).unwrap()
}

/// What the runtime finds through Vulkan on an NVIDIA GPU.
fn nvidia() -> (Profile, ExecutionModes) {
    let mut profile = Profile {
        subgroup_sizes: (32, 32),
        optimizer: Optimizer::Restrained,
        tile_side: Some(16),
        cell_order: Some(CellOrder::AS_DESCRIBED),
        cooperative_vectors: true,
        limits: Limits {
            workgroup_threads: 1024,
            workgroup_bytes: 48 << 10,
            groups_per_axis: 65535,
            storage_buffers: 1 << 20,
            binding_bytes: (2 << 30) - 4,
            uniform_bytes: 64 << 10,
            immediate_bytes: 256,
        },
        ..Profile::portable_vulkan()
    };
    profile.features.insert(Feature::FloatAtomics);
    let modes = ExecutionModes {
        keeps_nan: vec![16, 32, 64],
        rounds_halves: true,
        keeps_subnormal_halves: true,
        reconverges: true,
        has_raw_access: true,
    };
    (profile, modes)
}

/// So the two are as fast as each other, on devices that no test can time.
#[test]
fn a_network_built_for_a_devices_features_is_the_code_that_the_runtime_makes_there() {
    assert_eq!(DeviceFeatures::of(&nvidia().0, &nvidia().1).to_string(), NVIDIA);
    let hopper = (dreamc_cuda::device_profile(90, 227 << 10), ExecutionModes::default());
    let mut devices = vec![(Format::SpirV, nvidia()), (Format::Cuda, hopper)];
    if gpu_devices().contains(&"vulkan") {
        let device = Device::open(BackendKind::Vulkan, &Request::default(), &mut drop).unwrap();
        let found = (device.info().profile.clone(), device.execution_modes());
        // Without tiles the runtime would leave out bounds checks.
        devices.extend(found.0.tile_side.is_some().then_some((Format::SpirV, found)));
    }
    let module = compile(NETWORKS).module;
    for (format, (profile, modes)) in devices {
        let named = having(format, &DeviceFeatures::of(&profile, &modes).to_string());
        for (shader, threads) in module.shaders.iter().zip([1 << 24, 1 << 22, 1 << 20]) {
            let (contract, groups) =
                (Contract::of(&module, shader).unwrap(), [threads / shader.workgroup_size[0], 1, 1]);
            let extents =
                Extents { groups, lengths: vec![threads; contract.buffers.len()], integers: Vec::new() };
            let variant = Variant {
                grid: GridKind::of(groups, shader.workgroup_size, &profile.limits),
                in_range: Indexing::of(&module, shader, &contract).in_range(&extents),
                ..Variant::default()
            };
            let plan = dreamc_plan::plan(&module, shader, &contract, &profile, &variant).unwrap();
            let built = build_for(&module, shader, &named, false).unwrap();
            assert_eq!(plan.passes.len(), built.passes.len());
            for (k, (pass, code)) in plan.passes.iter().zip(&built.passes).enumerate() {
                let is_same = match code.text() {
                    Some(text) => {
                        text.trim_end().ends_with(dreamc_cuda::source(&plan, pass).unwrap().trim_end())
                    }
                    None => {
                        let words = dreamc_naga::translate(&plan, pass).unwrap().spirv(&modes).unwrap();
                        bytemuck::cast_slice::<_, u8>(&words) == code.bytes
                    }
                };
                assert!(is_same, "{} differs with {}", code.file, named.features);
                let grid = &built.reflection["passes"][k]["grid"];
                assert_eq!(
                    [&grid["merged_along_x"], &grid["most_in_all"]],
                    [
                        &json!(pass.grid.merged_along_x),
                        &json!(Some(pass.grid.most_in_all).filter(|&most| most < u64::MAX))
                    ]
                );
            }
        }
    }
}

#[test]
fn reflection_has_a_feature_for_each_capability_of_the_spirv() {
    let feature_for = |capability: &str| match capability {
        "Shader" => vec![],
        "Float16" | "StorageBuffer16BitAccess" | "UniformAndStorageBuffer16BitAccess" => vec!["float16"],
        "AtomicFloat32AddEXT" => vec!["float_atomics"],
        "CooperativeMatrixKHR" => vec!["cooperative_matrices"],
        "CooperativeVectorNV" => vec!["cooperative_vectors"],
        "VulkanMemoryModel" | "VulkanMemoryModelDeviceScope" => {
            vec!["cooperative_matrices", "cooperative_vectors"]
        }
        "SignedZeroInfNanPreserve" => vec!["inf_nan_preserve"],
        "RoundingModeRTE" => vec!["float16_rte"],
        "DenormPreserve" => vec!["float16_denorm_preserve"],
        "RawAccessChainsNV" => vec!["raw_access_chains"],
        _ if capability.starts_with("GroupNonUniform") => vec!["subgroups"],
        _ => panic!("the manual has no feature for {capability}"),
    };
    let short = NETWORKS.replace("(16, 32) first", "(16, 16) first").replace("(32, 4) last", "(16, 4) last");
    let (mut has_raw_access, mut has_vectors) = (false, false);
    for module in [&short, include_str!("guide.dream")].map(|source| compile(source).module) {
        for shader in &module.shaders {
            let built = build_for(&module, shader, &having(Format::SpirV, NVIDIA), false).unwrap();
            let features = list(&built.reflection["features"]);
            let has = |name: &&str| features.contains(&json!(name));
            for code in built.passes.iter().chain(&built.probe) {
                let spirv = rspirv::dr::load_bytes(&code.bytes).unwrap();
                for inst in &spirv.capabilities {
                    let capability = format!("{:?}", inst.operands[0].unwrap_capability());
                    let any = feature_for(&capability);
                    assert!(
                        any.is_empty() || any.iter().any(has),
                        "{} has {capability}: {features:?}",
                        code.file
                    );
                }
                let extension = [Operand::from("SPV_KHR_maximal_reconvergence")];
                assert!(
                    spirv.extensions.iter().all(|it| it.operands != extension)
                        || has(&"maximal_reconvergence")
                );
                assert!(code.module.is_none());
                has_raw_access |= spirv
                    .all_inst_iter()
                    .any(|inst| inst.class.opcode == rspirv::spirv::Op::RawAccessChainNV);
            }
            has_vectors |= has(&"cooperative_vectors");
        }
    }
    assert!(has_raw_access && has_vectors);
}

#[test]
fn reflection_states_what_the_code_assumes() {
    let module = compile(NETWORKS).module;
    let wide = |format, features: &str| {
        build_for(&module, &module.shaders[1], &having(format, features), false).unwrap()
    };
    let portable = wide(Format::SpirV, "").reflection;
    assert!(portable["version"] == 1 && portable["assumes"].is_null());

    let built = wide(Format::SpirV, &NVIDIA.replace("fragments", "fragments=0123.0123.0213"));
    let mut assumes = built.reflection["assumes"].clone();
    let floats = assumes["probe"]["floats"].take();
    let probe = json!({ "file": "wide.probe.spv", "entry_point": "main", "floats": null });
    assert_eq!(
        assumes,
        json!({ "subgroup_sizes": [32, 32], "tile_side": 16, "software_driver": false, "probe": probe })
    );
    // The first thread's second pair is from row 8 of a left operand, and in this order from column 8 of a right one.
    assert_eq!(
        [&floats[64], &floats[512 + 64], &built.reflection["version"]],
        [&json!(128.0), &json!(8.0), &json!(4)]
    );
    assert!(built.into_files().any(|(name, _)| name == "wide.probe.spv"));

    let architecture =
        |features| wide(Format::Cuda, features).reflection["passes"][0]["architecture"].clone();
    assert_eq!(
        ["sm_70", "sm_80", "sm_90", "sm_100"].map(architecture),
        ["sm_70", "sm_75", "sm_90a", "sm_75"]
    );
}

#[test]
fn mistakes() {
    let scratch = Scratch::with_main("import system.gpu; @compute(1) fun nothing() {}");
    let cases = [
        ("wgsl", "float_atomics"),
        ("wgsl", "cooperative_matrices=16"),
        ("hlsl", "cooperative_vectors"),
        ("msl", "cooperative_matrices=16"),
        ("msl", "workgroup_bytes=65536"),
        ("cuda", "subgroups=64"),
        ("cuda", "cooperative_matrices,sm_70"),
        ("cuda", "sm_60"),
        ("spirv", "sm_90"),
        ("spirv", "cooperative_matrices"),
        ("spirv", "cooperative_matrices=16"),
        ("spirv", "cooperative_matrices=8,subgroups=32,fragments"),
        ("spirv", "workgroup_threads=0"),
        ("spirv", "tensors"),
        ("spirv", "subgroups=64-32"),
        ("spirv", "subgroups,subgroups=32"),
        ("spirv", "cooperative_matrices=12"),
        ("spirv", "fragments=0123.0123.0113"),
        ("spirv", "float_atomics=1"),
        ("spirv", "workgroup_bytes"),
    ];
    let said = cases.map(|(target, features)| {
        let output =
            scratch.dreamc(&["build", "main.dream", "--target", target, "--features", features, "-o", "out"]);
        assert!(!scratch.path("out").exists());
        format!("{} {}\n", output.status, output.stderr.lines().next().unwrap())
    });
    insta::assert_snapshot!(said.concat());
}
