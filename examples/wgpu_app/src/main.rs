//! A wgpu application that fits a circle to its own vertex buffer, with a gradient that Dream derives.

mod circle {
    include!(concat!(env!("OUT_DIR"), "/circle.rs"));
}

use circle::Circle;
use dreamc::{Commands, Device, Grid, Vector, wgpu};
use wgpu::util::{BufferInitDescriptor, DeviceExt};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // What the application has already: a device, and 1000 vertices around (3, -1) at distance 2.
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
    let (gpu, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    let on_circle = |k: u16| [3.0 + 2.0 * f32::from(k).cos(), -1.0 + 2.0 * f32::from(k).sin()];
    let outline: Vec<[f32; 2]> = (0..1000).map(on_circle).collect();
    let vertices = gpu.create_buffer_init(&BufferInitDescriptor {
        label: Some("outline"),
        contents: bytemuck::cast_slice(&outline),
        usage: wgpu::BufferUsages::VERTEX | wgpu::BufferUsages::STORAGE,
    });

    let device = Device::from_wgpu(&gpu, &queue);
    let points = device.import(&vertices, outline.len())?;
    let fitted = device.buffer_from(&[Circle { centre: Vector([2.0, 0.0]), radius: 1.0 }])?;
    let slope = device.buffer_zeroed(1)?;
    let mut step = Commands::new();
    step.clear(&slope)
        .dispatch(circle::gradient(Grid::threads(points.len()), &points, &fitted, &slope))
        .dispatch(circle::descend(Grid::threads(1), &fitted, &slope, 0.4));

    for _frame in 0..50 {
        let mut encoder = gpu.create_command_encoder(&Default::default());
        device.record(&mut encoder, &step)?;
        // The frame's render passes would be recorded here.
        queue.submit([encoder.finish()]);
    }

    let Circle { centre: Vector([x, y]), radius } = fitted.read()?[0];
    println!("centre ({x:.3}, {y:.3}), radius {radius:.3}");
    Ok(())
}
