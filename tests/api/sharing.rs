//! On an application's own wgpu device, with WebGPU's default limits.

use super::{assert_fails, shaders};
use crate::support::{gpu_devices, leave_out};
use dreamc::ErrorKind::{InvalidResource, UnsupportedCapability, Validation};
use dreamc::wgpu::{self, BufferUsages};
use dreamc::{Commands, Device, Feature, Grid, Program, f16};

fn adapter() -> Option<wgpu::Adapter> {
    gpu_devices().first()?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    Some(pollster::block_on(instance.request_adapter(&Default::default())).unwrap())
}

/// With no optional features.
fn application() -> Option<(wgpu::Device, wgpu::Queue)> {
    Some(pollster::block_on(adapter()?.request_device(&Default::default())).unwrap())
}

fn raw_buffer(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    device.create_buffer(&wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false })
}

#[test]
fn dispatches_go_between_the_applications_own_commands() {
    let Some((gpu, queue)) = application() else { return };
    let device = Device::from_wgpu_exact(&gpu, &queue);
    let own = raw_buffer(&gpu, 16, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
    queue.write_buffer(&own, 0, bytemuck::cast_slice(&[1.0f32, 2.0, 3.0, 4.0]));
    let (result, total) = (device.buffer_zeroed::<f32>(4).unwrap(), device.buffer_zeroed::<f32>(1).unwrap());

    let mut encoder = gpu.create_command_encoder(&Default::default());
    // Each recording has its own arguments, and its buffers may be dropped before it is submitted.
    for factor in [10.0, 2.0] {
        let (values, spare) =
            (device.import::<f32>(&own, 3).unwrap(), device.buffer_zeroed::<f32>(3).unwrap());
        let mut commands = Commands::new();
        commands.dispatch(shaders::scale(Grid::threads(3), &values, [factor])).copy(&values, 0..3, &spare, 0);
        commands.dispatch(shaders::scatter(Grid::threads(3), &spare, &total, 1));
        device.record(&mut encoder, &commands).unwrap();
    }
    encoder.copy_buffer_to_buffer(&own, 0, &result.to_wgpu().unwrap(), 0, 16);
    assert_eq!(result.read().unwrap(), [0.0; 4]);
    queue.submit([encoder.finish()]);
    assert_eq!(result.read().unwrap(), [23.0, 43.0, 63.0, 4.0]);
    assert_eq!(total.read().unwrap(), [63.0 + 129.0]);
}

#[test]
fn what_the_device_cannot_do_is_an_error_and_leaves_the_encoder_usable() {
    let Some((gpu, queue)) = application() else { return };
    let device = Device::from_wgpu(&gpu, &queue);
    let storage = raw_buffer(&gpu, 8, BufferUsages::STORAGE);
    assert_fails(device.import::<f32>(&storage, 3), InvalidResource, "3 elements need 12");
    assert_fails(
        device.import::<f32>(&raw_buffer(&gpu, 8, BufferUsages::VERTEX), 1),
        InvalidResource,
        "`STORAGE`",
    );
    let [first, again] = [(); 2].map(|()| device.import::<f32>(&storage, 2).unwrap());
    assert_fails(first.read(), InvalidResource, "`COPY_SRC`");

    let names: Vec<String> = (0..9).map(|k| format!("b{k}")).collect();
    let source = format!(
        "import system.gpu;
        @compute(512) fun wide(x: GpuBuffer<float>) {{ x[0] = 1.0f; }}
        @compute(1) fun roomy(x: GpuBuffer<float>) {{ let t = workgroup_array<float>(5000); x[0] = t[(int)x[1]]; }}
        @compute(1) fun half(x: GpuBuffer<float>) {{ x[0] = (float)((float16)x[0] * (float16)x[1]); }}
        @compute(1) fun many({}: GpuBuffer<float>) {{ {}[0] += 1.0f; }}",
        names.join(": GpuBuffer<float>, "),
        names.join("[0] += 1.0f; ")
    );
    let program = Program::from_source("limits.dream", &source).unwrap();
    let call = |name| program.shader(name).unwrap().call(Grid::threads(1));
    let many = (0..9).fold(call("many"), |call, _| call.buffer(&device.buffer_zeroed::<f32>(1).unwrap()));
    let mut encoder = gpu.create_command_encoder(&Default::default());
    for (call, kind, cause) in [
        (
            call("wide").buffer(&first),
            Validation,
            "needs 512 threads in a workgroup, but this device allows 256",
        ),
        (call("roomy").buffer(&first), Validation, "20000 bytes of workgroup memory"),
        (call("half").buffer(&first), UnsupportedCapability, "Float16"),
        (many, Validation, "needs 9 buffer bindings, but this device allows 8"),
        (
            shaders::scatter(Grid::threads(1), &first, &again, 1),
            InvalidResource,
            "one buffer is passed as both",
        ),
    ] {
        assert_fails(device.record(&mut encoder, Commands::new().dispatch(call)), kind, cause);
    }
    assert_fails(device.record(&mut encoder, Commands::new().clear(&first)), InvalidResource, "`COPY_DST`");
    let values = device.buffer_from(&[3.0f32]).unwrap();
    device
        .record(&mut encoder, Commands::new().dispatch(shaders::scale(Grid::threads(1), &values, [2.0])))
        .unwrap();
    queue.submit([encoder.finish()]);
    assert_eq!(values.read().unwrap(), [7.0]);
}

/// Layer k multiplies by k + 1, so the network's slope is 8! times its scale.
#[test]
fn a_network_of_eight_layers_trains_within_eight_bindings() {
    let Some((gpu, queue)) = application() else { return };
    for device in [Device::from_wgpu(&gpu, &queue), Device::from_wgpu_exact(&gpu, &queue)] {
        let layers: [_; 8] =
            std::array::from_fn(|k| device.layer(&[k as f32 + 1.0, 0.0, 0.0, 1.0], &[0.0; 2]).unwrap());
        let sums =
            [(); 8].map(|()| [&[1.0f32; 4][..], &[0.0; 2]].map(|start| device.buffer_from(start).unwrap()));
        let network = shaders::Network { hidden: layers.each_ref(), scale: 0.5 };
        let hidden = sums.each_ref().map(|[weights, biases]| shaders::GpuMlpGradients { weights, biases });
        let values = device.buffer_from(&[1.0f32, 3.0]).unwrap();
        device
            .run(shaders::train(
                Grid::threads(2),
                network,
                shaders::Gradients { hidden, scale: 0.0 },
                &values,
            ))
            .unwrap();
        assert_eq!(values.read().unwrap(), [20160.0, 60480.0]);
        let mut later = 20160.0;
        for (factor, [weights, biases]) in (1..=8u8).map(f32::from).zip(&sums) {
            later /= factor;
            assert_eq!(weights.read().unwrap(), [1.0 + 4.0 * 20160.0 / factor, 1.0, 1.0, 1.0]);
            assert_eq!(biases.read().unwrap(), [2.0 * later, 0.0]);
        }
    }
}

#[test]
fn buffers_that_share_a_binding_keep_their_own_lengths() {
    let Some((gpu, queue)) = application() else { return };
    let source = "import system.gpu;
        @compute(64) fun count(all: [GpuBuffer<GpuVec3>; 10]) {
            for (let k in 0..10) { all[k][global_id().x - 1] += GpuVec3((float)all[k].length); }
        }";
    let (device, program) =
        (Device::from_wgpu(&gpu, &queue), Program::from_source("all.dream", source).unwrap());
    let lengths = [1, 0, 16, 5000, 3, 17, 0, 64, 2, 33];
    let buffers = lengths.map(|len| device.buffer_from(&vec![dreamc::Vector([1.0f32; 3]); len]).unwrap());
    let call = program.shader("count").unwrap().call(Grid::threads(6000));
    device.run(buffers.iter().fold(call, |call, buffer| call.buffer(buffer))).unwrap();
    for (buffer, len) in buffers.iter().zip(lengths) {
        assert_eq!(buffer.read().unwrap(), vec![dreamc::Vector([1.0 + len as f32; 3]); len]);
    }
}

#[test]
fn layers_and_tiles_run_on_the_tensor_hardware_of_a_device_that_asked_for_it() {
    let Some(adapter) = adapter() else { return };
    let wanted = Device::USEFUL_FEATURES | Device::TENSOR_FEATURES;
    if !adapter.features().contains(wanted) {
        return leave_out("an application's tensor hardware", "vulkan", "It has no cooperative matrices");
    }
    let open = |required_features| {
        let descriptor = wgpu::DeviceDescriptor {
            required_features,
            // SAFETY: only dreamc uses the device.
            #[allow(unsafe_code)]
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (gpu, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        Device::from_wgpu(&gpu, &queue)
    };
    for lacking in [Device::TENSOR_FEATURES, wgpu::Features::PASSTHROUGH_SHADERS] {
        assert!(!open(wanted - lacking).accelerates(Feature::CooperativeMatrices));
    }
    let device = open(wanted);
    assert!(device.accelerates(Feature::CooperativeMatrices));

    // Both have more buffers than the device can bind.
    let source = "import system.gpu;
        @compute(32) fun apply(@coop_shape(1, 1) layers: [GpuMlpWeights<float16>; 9], out: GpuBuffer<float>) {
            let value = GpuCoopVec.from([(float16)global_id().x]);
            for (let layer in layers) { value = layer.apply(value); }
            out[global_id().x] = value[0];
        }
        @compute(32) fun squares(@readonly tiles: [GpuBuffer<float16>; 9], out: GpuBuffer<float>) {
            let sum = GpuCoopMat<float>.zeros(16, 16);
            for (let buffer in tiles) {
                let tile = GpuCoopMat.load(buffer, 0, 16, 16, 16);
                sum = GpuCoopMat.multiply_add(tile, tile, sum);
            }
            sum.store(out, 0, 16);
        }";
    let program = Program::from_source("tensors.dream", source).unwrap();
    let (mut apply, mut squares) =
        ["apply", "squares"].map(|name| program.shader(name).unwrap().call(Grid::threads(32))).into();
    for k in 1..=9u8 {
        apply = apply.layer(&device.layer::<f16>(&[-1.0], &[k.into()]).unwrap());
        squares = squares.buffer(&device.buffer_from(&vec![f16::from(k); 255 + usize::from(k)]).unwrap());
    }
    let out = device.buffer_zeroed::<f32>(256).unwrap();
    device.run(apply.buffer(&out)).unwrap();
    assert_eq!(out.read().unwrap()[..32], Vec::from_iter((0..32u8).map(|x| 5.0 - f32::from(x))));
    device.run(squares.buffer(&out)).unwrap();
    assert_eq!(out.read().unwrap(), [16.0 * 285.0; 256]);
}
