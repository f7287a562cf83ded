//! Textures, samplers, and grids in plain buffers.

use crate::library::covered_members;
use crate::support::{
    Scratch, assert_prints, assert_prints_everywhere, assert_prints_with, assert_refused, devices,
    directives, dream_files, for_each, gpu_devices,
};
use dreamc::{
    AddressMode, Device, DeviceOptions, Grid, Program, Sampler, TextureDesc, TextureFormat, Vector,
};

/// What `targets/textures.dream` gives for the bytes `[0, 255, 51, 153]` and `[255]`, with a linear sampler that repeats.
pub const HOSTED: [(&str, &[f32]); 2] = [
    ("out", &[0.2875, -1.1, 0.1, 0.6, 0.64375, 0.0, 0.0, 1.0]),
    ("gradients", &[0.1875, 0.0625, 0.5625, 0.1875, 0.0]),
];

/// A software driver then filters as hardware would. One of the two ways to it is enough for that.
#[test]
fn programs_print_the_same_on_every_device() {
    for_each(dream_files("tests/textures/programs"), |source| {
        for &device in devices() {
            let variables = [("DREAM_DRIVER_FILTERS", "1")];
            assert_prints_with(source, device, if device == "webgpu" { &[] } else { &variables });
        }
    });
}

#[test]
fn no_member_is_left_out() {
    let tests: String = dream_files("tests/textures/programs").into_iter().map(|(_, text)| text).collect();
    let members = covered_members(|path| path.ends_with("/textures.dream"), &tests, "docs/textures.md");
    assert!(members > 3, "only {members} members were found");
}

#[test]
fn programs_print_the_same_when_checked() {
    let programs = dream_files("tests/textures/programs").into_iter();
    for_each(programs.filter(|(_, source)| directives(source, "not checked").is_empty()), |source| {
        assert_prints(&format!("{source}// flags: --checked"), "cpu")
    });
}

/// The shader `probe` in `source` scales up a share of a texel that 8 bits of weight would lose.
fn assert_filters_by_arithmetic(source: &str) {
    let main = "
        async fun main(): Result<Unit, GpuError> {
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let (picture, out) = (device.texture(GpuTextureDesc(2, 1, GpuTextureFormat.R8Unorm))?, device.buffer_alloc<float>(1)?);
            picture.write(0, [0b, 255b])?;
            GpuShaders.probe.dispatch(device, GpuDispatch.threads_1d(1), picture, out).await?;
            System.println(out.read().await?[0]);
        }
        // prints: 1";
    let source = format!("{source}{main}");
    gpu_devices()
        .iter()
        .for_each(|device| assert_prints_with(&source, device, &[("DREAM_DRIVER_FILTERS", "1")]));
}

#[test]
fn a_differentiable_helper_that_takes_a_function_filters_by_arithmetic() {
    let source = "import system;
        import system.gpu;

        @differentiable
        fun shaded(picture: GpuTexture, u: float, curve: fun(float): float): float {
            return curve(picture.sample_level(GpuSampler.linear(), GpuVec2(u, 0.5), 0).x);
        }

        @compute(1)
        fun probe(picture: GpuTexture, out: GpuBuffer<float>): void {
            out[0] = shaded(picture, 0.25 + 1.0 / 8192.0, (x) => 4096.0 * x);
        }";
    assert_filters_by_arithmetic(source);
}

#[test]
fn exact_mode_filters_by_arithmetic() {
    let source = "// flags: --exact
        import system;
        import system.gpu;

        @compute(1)
        fun probe(picture: GpuTexture, out: GpuBuffer<float>): void {
            out[0] = 4096.0 * picture.sample_level(GpuSampler.linear(), GpuVec2(0.25 + 1.0 / 8192.0, 0.5), 0).x;
        }";
    assert_filters_by_arithmetic(source);
}

/// 144 MB of floats, which is more than lavapipe binds.
#[test]
fn a_texture_may_be_larger_than_a_binding() {
    assert_prints_everywhere(
        "import system;
        import system.gpu;

        @compute(1)
        fun probe(picture: GpuTexture, out: GpuBuffer<float>): void {
            out[0] = picture.load(GpuIVec2(2999, 1500), 1, 0).w;
            out[1] = picture.sample_level(GpuSampler.linear(), GpuVec2(1.0), 1, 0).w;
        }

        async fun main(): Result<Unit, GpuError> {
            let device = GpuDevice.create(GpuBackend.Auto).await?;
            let picture = device.texture(GpuTextureDesc(3000, 1501, GpuTextureFormat.Rgba32Float).layers(2))?;
            let out = device.buffer_alloc<float>(2)?;
            picture.texels()?.write_at(picture.float_count - 1, [7.0])?;
            GpuShaders.probe.dispatch(device, GpuDispatch.threads_1d(1), picture, out).await?;
            System.println(out.read().await?);
        }
        // prints: [7, 7]",
    );
}

#[test]
fn gradcheck_makes_up_textures() {
    let scratch = Scratch::with_main(format!(
        "{}
        @differentiable
        @compute(2, 2)
        fun blur(pictures: [GpuTexture; 2], level: float, out: GpuStorageTexture<GpuVec4>): void {{
            let (at, sampler) = (global_id().xy, GpuSampler.linear(GpuAddressMode.MirrorRepeat));
            out[at] = pictures[1].sample_level(sampler, pictures[0].load(at, 0).xy, level);
        }}

        @differentiable
        @custom_forward(half_the_slope)
        fun wrong(@no_diff picture: GpuTexture, u: float): float {{
            return red(picture, GpuSampler.linear(GpuAddressMode.Repeat), GpuVec2(u, 0.3));
        }}

        fun half_the_slope(picture: GpuTexture, u: GpuDiffPair<float>): GpuDiffPair<float> {{
            let uv = GpuDiffPair(GpuVec2(u.value(), 0.3), GpuVec2(0.5 * u.derivative(), 0.0));
            return GpuDiff.forward(red, GpuDiffPair(picture), GpuSampler.linear(GpuAddressMode.Repeat), uv);
        }}",
        include_str!("../targets/textures.dream")
    ));
    let said = scratch.dreamc(&["gradcheck", "main.dream", "--points", "2"]).stdout;
    assert!(
        said.contains("ok      red") && said.contains("ok      blur") && said.contains("2 passed, 1 failed"),
        "{said}"
    );
}

#[test]
fn what_cannot_work_is_refused() {
    assert_refused(
        "import system.gpu;
        fun on_the_host(picture: GpuTexture): GpuVec4 {
            return picture.load(GpuIVec2(0), 0); // error: only in a shader
        }
        fun main(): void {
            on_the_host(Array.alloc<GpuTexture>(1)[0]);
        }",
    );
    assert_refused(
        "import system.gpu;
        @compute(1)
        fun shade(picture: GpuTexture, out: GpuBuffer<GpuVec4>): void {
            out[0] = picture.sample(GpuSampler.linear(), GpuVec2(0.5)); // error: sample
        }",
    );
    assert_refused(
        "import system.gpu;
        @differentiable
        fun keep(out: GpuStorageTexture<float>, x: float): float {
            out[GpuIVec2(0)] = x; // error: write
            return x;
        }",
    );
}

#[test]
fn rust_passes_textures() {
    let program = Program::from_source("textures.dream", include_str!("../targets/textures.dream")).unwrap();
    for &name in devices() {
        let device = Device::open(&DeviceOptions::default().device(name)).unwrap();
        let picture = device.texture(&TextureDesc::new(2, 2, TextureFormat::R8Unorm).mip_levels(2)).unwrap();
        picture.write(0, &[0, 255, 51, 153]).and_then(|()| picture.write(1, &[255])).unwrap();
        let gradients = device.buffer_zeroed::<f32>(5).unwrap();
        let out = device.storage_texture::<Vector<f32, 4>>(2, 1).unwrap();
        let call = || program.shader("probe").unwrap().call(Grid::threads(1));
        let sampler = Sampler::linear(AddressMode::Repeat);
        device
            .run(call().texture(&picture).value(&sampler).buffer(&gradients).storage_texture(&out))
            .unwrap();

        let texels: Vec<f32> = out.texels().read().unwrap().into_iter().flat_map(|texel| texel.0).collect();
        for (found, (what, expected)) in [texels, gradients.read().unwrap()].into_iter().zip(HOSTED) {
            assert!(
                found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3),
                "{what} on {name}: {found:?}"
            );
        }
        assert_eq!(picture.read(0).unwrap(), [0, 255, 51, 153]);
        let refusal = |call| device.run(call).unwrap_err().to_string();
        assert_eq!(refusal(call().buffer(&gradients)), "`picture` of `probe` takes a texture");
        assert_eq!(
            refusal(call().texture(&picture).texture(&picture)),
            "`sampler` of `probe` takes no texture"
        );
    }
}
