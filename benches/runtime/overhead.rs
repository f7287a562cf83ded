//! The peer of `overhead.dream`: prints what bare wgpu takes for the same work. `benches/run.py overhead` runs both.

use dreamc::wgpu::{self, BufferUsages};
use dreamc::{Device, DeviceOptions};
use std::hint::black_box;
use std::time::Instant;

const LARGE: usize = 1 << 26;

const BUMP: &str = "
@group(0) @binding(0) var<storage, read_write> values: array<f32>;
var<immediate> by: f32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { values[id.x] += by; }";

/// In milliseconds.
fn median(rounds: usize, work: impl Fn()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64() * 1e3
    };
    let mut times: Vec<f64> = (0..rounds).map(time).collect();
    times.sort_by(f64::total_cmp);
    times[rounds / 2]
}

/// For a round trip, 1,000 dispatches, an upload and a read.
fn bare_times(device: &wgpu::Device, queue: &wgpu::Queue) -> [f64; 4] {
    let buffer = |floats: usize, usage| {
        device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 4 * floats as u64,
            usage,
            mapped_at_creation: false,
        })
    };
    let [small, large] = [256, LARGE].map(|floats| {
        buffer(floats, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    });
    let [small_staging, large_staging] =
        [1, LARGE].map(|floats| buffer(floats, BufferUsages::MAP_READ | BufferUsages::COPY_DST));
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(BUMP.into()),
        }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let bind_group = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: small.as_entire_binding() }],
    });

    let dispatches = |count: u16| {
        let mut encoder = device.create_command_encoder(&Default::default());
        if count > 0 {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &bind_group, &[]);
            for k in 0..count {
                pass.set_immediates(0, &f32::from(k).to_le_bytes());
                pass.dispatch_workgroups(4, 1, 1);
            }
        }
        encoder
    };
    let run = |encoder: wgpu::CommandEncoder| {
        queue.submit([encoder.finish()]);
        device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    };
    let run_and_read = |mut encoder: wgpu::CommandEncoder, source, staging: &wgpu::Buffer| {
        encoder.copy_buffer_to_buffer(source, 0, staging, 0, staging.size());
        encoder.map_buffer_on_submit(staging, wgpu::MapMode::Read, .., drop);
        run(encoder);
        black_box(staging.get_mapped_range(..).unwrap().to_vec());
        staging.unmap();
    };
    let data = vec![1.0f32; LARGE];
    [
        median(201, || {
            queue.write_buffer(&small, 0, &[0; 4]);
            run_and_read(dispatches(1), &small, &small_staging);
        }),
        median(21, || run(dispatches(1000))),
        median(9, || {
            queue.write_buffer(&large, 0, bytemuck::cast_slice(&data));
            run_and_read(dispatches(0), &large, &small_staging);
        }),
        median(9, || run_and_read(dispatches(0), &large, &large_staging)),
    ]
}

fn main() {
    let wish = std::env::var("DREAM_DEVICE").ok();
    let device = Device::open(&DeviceOptions::default().device(wish.as_deref().unwrap_or("auto"))).unwrap();
    let (gpu, queue) = device.as_wgpu().expect("this benchmark needs a GPU");
    bare_times(gpu, queue).iter().for_each(|time| println!("{time}"));
}
