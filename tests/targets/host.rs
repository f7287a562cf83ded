//! A host that knows only docs/reflection.md, on wgpu. It takes SPIR-V or WGSL, with buffers and scalars.
#![allow(unsafe_code)]

use crate::support::gpu_devices;
use dreamc::wgpu::{self, Features, util::DeviceExt};
use serde_json::Value;
use std::path::Path;

const FEATURES: [(&str, Features); 6] = [
    ("subgroups", Features::SUBGROUP),
    ("float16", Features::SHADER_F16),
    ("float_atomics", Features::SHADER_FLOAT32_ATOMIC),
    ("cooperative_matrices", Features::EXPERIMENTAL_COOPERATIVE_MATRIX),
    // wgpu has no query for these, so the tests name them only where `dreamc devices` does.
    ("inf_nan_preserve", Features::empty()),
    ("float16_rte", Features::empty()),
];

pub struct Host {
    adapter: wgpu::Adapter,
    device: wgpu::Device,
    queue: wgpu::Queue,
}

#[derive(Clone)]
pub struct Buffer {
    memory: wgpu::Buffer,
    bytes: u64,
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

pub fn reflection(folder: &Path, shader: &str) -> Value {
    serde_json::from_slice(&std::fs::read(folder.join(format!("{shader}.json"))).expect(shader)).unwrap()
}

impl Host {
    pub fn open() -> Option<Self> {
        gpu_devices().contains(&"vulkan").then_some(())?;
        let backends = wgpu::Backends::VULKAN;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            backends,
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        let adapter = pollster::block_on(instance.request_adapter(&options)).unwrap();
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.features()
                & (dreamc::Device::USEFUL_FEATURES | dreamc::Device::TENSOR_FEATURES),
            required_limits: adapter.limits(),
            // SAFETY: no shader runs whose tiles the adapter does not list.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();
        Some(Self { adapter, device, queue })
    }

    /// Whether a build may be told of this word of `dreamc devices --features`, as far as wgpu can enable it.
    pub fn can_use(word: &str) -> bool {
        let name = word.split('=').next().unwrap();
        FEATURES.iter().any(|it| it.0 == name) || ["software_driver", "workgroup_bytes"].contains(&name)
    }

    /// The first of a shader's features and assumptions that this device does not meet.
    pub fn unmet(&self, about: &Value) -> Option<String> {
        assert!(number(&about["version"]) <= 4);
        let has =
            |name: &Value| FEATURES.iter().any(|it| name == it.0 && self.device.features().contains(it.1));
        let (info, tiles) = (self.adapter.get_info(), self.adapter.cooperative_matrix_properties());
        let holds = |name: &str, value: &Value| match name {
            "subgroup_sizes" => {
                number(&value[0]) <= info.subgroup_min_size.into()
                    && number(&value[1]) >= info.subgroup_max_size.into()
            }
            "tile_side" => {
                [wgpu::CooperativeScalarType::F16, wgpu::CooperativeScalarType::F32].iter().all(|&sums| {
                    tiles.iter().any(|it| {
                        [it.m_size, it.n_size, it.k_size] == [number(value) as u32; 3]
                            && (it.ab_type, it.cr_type) == (wgpu::CooperativeScalarType::F16, sums)
                    })
                })
            }
            "software_driver" => *value == (info.device_type == wgpu::DeviceType::Cpu),
            _ => false,
        };
        let lacking = list(&about["features"]).iter().find(|name| !has(name)).and_then(Value::as_str);
        let mut assumed = about["assumes"].as_object().into_iter().flatten();
        lacking.or(assumed.find(|(name, value)| !holds(name, value)).map(|it| it.0.as_str())).map(Into::into)
    }

    pub fn buffer<T: bytemuck::Pod>(&self, values: &[T]) -> Buffer {
        let mut contents: Vec<u8> = bytemuck::cast_slice(values).into();
        let bytes = contents.len() as u64;
        contents.resize(contents.len().next_multiple_of(4).max(16), 0);
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::COPY_SRC;
        let descriptor = wgpu::util::BufferInitDescriptor { label: None, contents: &contents, usage };
        Buffer { memory: self.device.create_buffer_init(&descriptor), bytes }
    }

    pub fn floats(&self, count: usize) -> Buffer {
        self.buffer(&vec![0f32; count])
    }

    pub fn read<T: bytemuck::Pod>(&self, buffer: &Buffer) -> Vec<T> {
        let (sender, receiver) = std::sync::mpsc::channel();
        wgpu::util::DownloadBuffer::read_buffer(
            &self.device,
            &self.queue,
            &buffer.memory.slice(..),
            move |read| sender.send(read.unwrap().to_vec()).unwrap(),
        );
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        bytemuck::pod_collect_to_vec(&receiver.recv().unwrap()[..buffer.bytes as usize])
    }

    fn module(&self, file: &Path, size: &[Value]) -> wgpu::ShaderModule {
        let bytes = std::fs::read(file).unwrap();
        if file.extension().unwrap() == "wgsl" {
            let source = wgpu::ShaderSource::Wgsl(String::from_utf8(bytes).unwrap().into());
            return self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        }
        let workgroup_size = [0, 1, 2].map(|axis| number(&size[axis]) as u32).into();
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            entry_points: vec![wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size }]
                .into(),
            spirv: Some(bytemuck::pod_collect_to_vec(&bytes).into()),
            ..Default::default()
        };
        // SAFETY: the device meets all that the code's reflection states, and the bindings are as that says.
        unsafe { self.device.create_shader_module_passthrough(descriptor) }
    }

    /// `buffers` are in the order of the parameters, and `scalars` are by their paths.
    pub fn dispatch(
        &self,
        folder: &Path,
        shader: &str,
        threads: [u64; 3],
        buffers: &[&Buffer],
        scalars: &[(&str, f64)],
    ) {
        let about = reflection(folder, shader);
        assert_eq!(self.unmet(&about), None, "{shader}");
        let parameters: Vec<_> =
            list(&about["parameters"]).iter().filter(|it| it["kind"] == "buffer").collect();
        assert_eq!(parameters.len(), buffers.len(), "{shader}");
        let position = |name: &Value| parameters.iter().position(|it| it["name"] == *name).unwrap();
        let length =
            |name: &Value| buffers[position(name)].bytes / number(&parameters[position(name)]["stride"]);
        let groups = [0, 1, 2].map(|axis| threads[axis].div_ceil(number(&about["workgroup_size"][axis])));
        let launched = |grid: &Value| {
            let of = &grid["per_element_of"];
            let [x, y, z] = if of.is_null() { groups } else { [length(of).max(1), 1, 1] };
            let mut room = grid["most_in_all"].as_u64().unwrap_or(u64::MAX);
            [x.div_ceil(number(&grid["merged_along_x"])), y, z].map(|wanted| {
                let count = wanted.min(number(&grid["most_per_axis"])).min(room);
                room /= count;
                count as u32
            })
        };
        assert!(list(&about["scratch"]).is_empty(), "no test has needed scratch");

        let mut encoder = self.device.create_command_encoder(&Default::default());
        for pass in list(&about["passes"]) {
            let arguments = &pass["arguments"];
            let mut block = vec![0u32; number(&arguments["size"]) as usize / 4];
            for field in list(&arguments["fields"]) {
                let value = match field["source"].as_object().unwrap().iter().next().unwrap() {
                    (kind, axis) if kind == "groups" => groups[number(axis) as usize] as f64,
                    (kind, name) if kind == "length" => length(name) as f64,
                    (_, path) => {
                        scalars.iter().find(|it| path == it.0).unwrap_or_else(|| panic!("no {path}")).1
                    }
                };
                let bits =
                    if field["type"] == "f32" { (value as f32).to_bits() } else { value as i32 as u32 };
                block[number(&field["offset"]) as usize / 4] = bits;
            }
            let mut bound = Vec::from_iter(list(&pass["bindings"]).iter().map(|it| {
                let ty = wgpu::BufferBindingType::Storage { read_only: it["readonly"] == true };
                (number(&it["binding"]) as u32, ty, buffers[position(&it["source"]["parameter"])].clone())
            }));
            if arguments["space"] == "uniform" {
                let uniform = self.buffer(&std::mem::take(&mut block));
                bound.push((number(&arguments["binding"]) as u32, wgpu::BufferBindingType::Uniform, uniform));
            }
            let entries = Vec::from_iter(bound.iter().map(|&(binding, ty, _)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
                count: None,
            }));
            let layout = self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
                label: None,
                entries: &entries,
            });
            let whole = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: 4 * block.len() as u32,
            });
            let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: None,
                layout: Some(&whole),
                module: &self
                    .module(&folder.join(pass["file"].as_str().unwrap()), list(&pass["workgroup_size"])),
                entry_point: pass["entry_point"].as_str(),
                compilation_options: Default::default(),
                cache: None,
            });
            let entries = Vec::from_iter(bound.iter().map(|(binding, _, buffer)| wgpu::BindGroupEntry {
                binding: *binding,
                resource: buffer.memory.as_entire_binding(),
            }));
            let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &layout,
                entries: &entries,
            });
            let (mut recording, [x, y, z]) =
                (encoder.begin_compute_pass(&Default::default()), launched(&pass["grid"]));
            recording.set_pipeline(&pipeline);
            recording.set_bind_group(0, &group, &[]);
            if !block.is_empty() {
                recording.set_immediates(0, bytemuck::cast_slice(&block));
            }
            recording.dispatch_workgroups(x, y, z);
        }
        self.queue.submit([encoder.finish()]);
    }
}
