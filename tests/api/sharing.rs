//! On an application's own wgpu device, with no optional features and WebGPU's default limits.

use super::{assert_fails, shaders};
use crate::support::gpu_devices;
use dreamc::ErrorKind::{InvalidResource, UnsupportedCapability, Validation};
use dreamc::wgpu::{self, BufferUsages};
use dreamc::{Commands, Device, Grid, Program};

fn application() -> Option<(wgpu::Device, wgpu::Queue)> {
    gpu_devices().first()?;
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    Some(pollster::block_on(adapter.request_device(&Default::default())).unwrap())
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
