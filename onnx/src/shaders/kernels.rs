//! Compiles each shader once for a device, on as many threads as there are cores.

use super::{Shader, Workgroup};
use crate::size::Values;
use crate::tensor::Number;
use crate::{Element, Error, Result};
use dreamc_driver::Options;
use dreamc_ir::{HeapLayout, Module};
use dreamc_runtime::device::Device;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::thread;

pub struct Kernel {
    pub module: Arc<Module>,
    pub shader: usize,
    pub name: String,
    layout: HeapLayout,
}

impl Kernel {
    /// The last of its parameters, as a launch holds them.
    pub fn values(&self, arguments: &[(Element, Number)], sizes: &Values) -> Vec<u8> {
        let mut values = vec![0; self.layout.stride as usize];
        for (&(element, number), field) in arguments.iter().rev().zip(self.layout.fields.iter().rev()) {
            let size = field.place.item.bytes() as usize;
            values[field.offset as usize..][..size]
                .copy_from_slice(&number.in_run(sizes).bits(element).to_le_bytes()[..size]);
        }
        values
    }
}

type Variant = (Workgroup, bool);

/// By their text, and then by their workgroup and whether they are differentiable.
#[derive(Default)]
pub struct Kernels(FxHashMap<String, FxHashMap<Variant, Arc<Kernel>>>);

/// A shader with one of its workgroups.
type Job<'a> = (&'a Shader, Workgroup);

impl Kernels {
    fn find(&self, (shader, workgroup): Job) -> Option<&Arc<Kernel>> {
        self.0.get(&shader.text)?.get(&(workgroup, shader.is_differentiable))
    }

    pub fn get(&self, shader: &Shader) -> Arc<Kernel> {
        self.find((shader, shader.workgroup)).expect("it has been compiled").clone()
    }

    /// How many have been compiled.
    pub fn count(&self) -> usize {
        self.0.values().map(FxHashMap::len).sum()
    }

    /// Also compiles those that other sizes would need. A product's reverse may never run, so the device gets it later.
    pub fn compile<'a>(&mut self, device: &Device, shaders: impl Iterator<Item = &'a Shader>) -> Result<()> {
        let mut seen = FxHashSet::default();
        let jobs =
            shaders.flat_map(|it| it.alternatives.iter().chain([&it.workgroup]).map(move |&size| (it, size)));
        let jobs = jobs.filter(|&job| {
            self.find(job).is_none() && seen.insert((&job.0.text, job.1, job.0.is_differentiable))
        });
        let mut jobs = Vec::from_iter(jobs);
        if jobs.is_empty() {
            return Ok(());
        }
        // Each thread gets its share of the products, which take longest.
        jobs.sort_by_key(|job| if let Workgroup::Tile(tile) = job.1 { -tile.rows } else { 0 });
        let threads = thread::available_parallelism().map_or(1, usize::from).min(jobs.len());
        let shares = Vec::from_iter(
            (0..threads).map(|k| Vec::from_iter(jobs.iter().copied().skip(k).step_by(threads))),
        );
        let sources = Vec::from_iter(
            shares.iter().map(|share| Vec::from_iter(share.iter().map(|&job| Source::of(job)))),
        );
        let compiled = thread::scope(|scope| {
            let workers =
                Vec::from_iter(sources.iter().map(|share| scope.spawn(|| compile_together(device, share))));
            Vec::from_iter(
                workers
                    .into_iter()
                    .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            )
        });
        for (share, kernels) in shares.iter().zip(compiled) {
            for (&(shader, workgroup), kernel) in share.iter().zip(kernels?) {
                self.0
                    .entry(shader.text.clone())
                    .or_default()
                    .insert((workgroup, shader.is_differentiable), kernel.into());
            }
        }
        Ok(())
    }
}

struct Source {
    name: String,
    text: String,
    runs_now: bool,
}

impl Source {
    fn of((shader, workgroup): Job) -> Self {
        let (threads, size, text) = match workgroup {
            Workgroup::Threads(threads) => (threads.into(), String::new(), shader.text.clone()),
            Workgroup::Tile(it) => {
                let sizes = [it.rows, it.columns, it.terms, it.quads, it.quads, it.threads]
                    .map(|size| size.to_string());
                (
                    it.threads,
                    format!("_{}x{}", it.rows, it.columns),
                    shader.text.replace("$TILE", &sizes.join(", ")),
                )
            }
        };
        // The name is part of the key in the cache on disk, so it follows from the text alone.
        let hash = FxBuildHasher.hash_one((&text, shader.is_differentiable));
        let name = format!("onnx_{}{size}_{:010x}", shader.kind, hash >> 24);
        let mark = if shader.is_differentiable { "@differentiable\n" } else { "" };
        let text = format!("\n{mark}@compute({threads})\nfun {name}{text}");
        Self { name, text, runs_now: shader.kind != "product_reverse" }
    }
}

fn compile_together(device: &Device, sources: &[Source]) -> Result<Vec<Kernel>> {
    let text = String::from_iter(
        ["import system.onnx.operators;\n"].into_iter().chain(sources.iter().map(|it| &*it.text)),
    );
    let options = Options { is_generated: true, ..Options::for_shaders() };
    let compilation = dreamc_driver::compile_text("the model's shaders", &text, &options);
    let Some(module) = compilation.module else {
        return Err(Error::Internal(compilation.render_diagnostics(false)));
    };
    let module = Arc::new(module);
    let kernel = |source: &Source| {
        let shader = module
            .shaders
            .iter()
            .position(|shader| shader.name.ends_with(&source.name))
            .expect("it was in the text");
        if source.runs_now {
            device.compile_for_any_size(&module, shader)?;
        }
        let layout = device.contract(&module, shader)?.layout.clone();
        Ok(Kernel { module: module.clone(), shader, name: source.name.clone(), layout })
    };
    sources.iter().map(kernel).collect()
}
