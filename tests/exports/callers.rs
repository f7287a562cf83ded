//! A compute shader in each language, written by hand around some exported files, and each language's own compiler.

use super::gpu::{Code, Gpu};
use crate::cuda::compiling::NVRTC;
use crate::support::{Output, Scratch, devices, leave_out, repository};
use std::process::Command;

/// Those that can run here, each with the ending of its file.
pub const TARGETS: [(&str, &str); 4] = [("wgsl", "wgsl"), ("glsl", "glsl"), ("hlsl", "hlsl"), ("cuda", "cu")];

pub struct Caller {
    pub scratch: Scratch,
    /// The stem of each file, and the flags that it is built with.
    files: Vec<(String, Vec<String>)>,
    /// Those of group 1, by their binding. In CUDA they are `buffer0` and so on.
    buffers: Vec<(u32, Vec<u8>)>,
}

impl Caller {
    pub fn new() -> Self {
        Self { scratch: Scratch::empty(), files: Vec::new(), buffers: Vec::new() }
    }

    pub fn add(&mut self, stem: &str, source: &str, flags: &[&str]) {
        self.scratch.write(&format!("{stem}.dream"), source);
        self.files.push((stem.into(), flags.iter().map(|&flag| flag.into()).collect()));
    }

    pub fn bind(&mut self, binding: u32, bytes: &[u8]) {
        self.buffers.push((binding, bytes.into()));
    }

    /// The list of numbers that a file's `main` prints on the CPU device.
    pub fn printed_by(&self, stem: &str) -> Vec<f64> {
        numbers(&self.scratch.dreamc(&["run", &format!("{stem}.dream"), "--device", "cpu"]).success())
    }

    /// Runs `body` in `count` threads, in each language. It sees the thread's number `k`, the floats `results`,
    /// and a `picture` of two levels.
    pub fn each(&self, count: usize, body: impl Fn(&str) -> String, check: impl Fn(&str, &[f64])) {
        for (target, ending) in TARGETS {
            let built = self.files.iter().map(|(stem, flags)| {
                let (file, flags) =
                    (format!("{stem}.dream"), Vec::from_iter(flags.iter().map(String::as_str)));
                self.scratch
                    .dreamc(&[&["build", &file, "--target", target, "-o", target], &flags[..]].concat())
                    .success();
                std::fs::read_to_string(self.scratch.path(format!("{target}/{stem}.{ending}"))).unwrap()
            });
            let source = self.shader(target, &built.collect::<String>(), &body(target));
            self.run(target, &source, count).into_iter().for_each(|found| check(target, &found));
        }
    }

    fn shader(&self, target: &str, exported: &str, body: &str) -> String {
        match target {
            "wgsl" => format!(
                "{exported}
                @group(0) @binding(0) var<storage, read_write> results: array<f32>;
                @group(0) @binding(1) var picture: texture_2d<f32>;
                @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {{ let k = i32(id.x);\n{body}\n}}"
            ),
            // wgpu has no combined samplers.
            "glsl" => format!(
                "#version 450\n#extension GL_EXT_samplerless_texture_functions : require\n#define sampler2D texture2D\n{exported}
                layout(binding = 0) buffer Results {{ float results[]; }};
                layout(binding = 1) uniform texture2D picture;
                layout(local_size_x = 1) in;
                void main() {{ int k = int(gl_WorkGroupID.x);\n{body}\n}}"
            ),
            "hlsl" => format!(
                "{exported}
                RWStructuredBuffer<float> results : register(u0);
                Texture2D<float4> picture : register(t1);
                [numthreads(1, 1, 1)] void main(uint3 id : SV_GroupID) {{ int k = int(id.x);\n{body}\n}}"
            ),
            _ => {
                let buffers: String = self.buffers.iter().map(|(binding, _)| format!(", const void* buffer{binding}")).collect();
                format!("{exported}extern \"C\" __global__ void caller(float* results{buffers}) {{ int k = blockIdx.x;\n{body}\n}}")
            }
        }
    }

    /// `None` if this machine cannot.
    fn run(&self, target: &str, source: &str, count: usize) -> Option<Vec<f64>> {
        let name = format!("caller.{target}");
        self.scratch.write(&name, source);
        let (path, compiled) = (self.scratch.path(&name), self.scratch.path(format!("{name}.spv")));
        let mut compiler = match target {
            "wgsl" => return Some(Gpu::open()?.compute(Code::Wgsl(source), &self.buffers, count)),
            "cuda" => return self.run_cuda(source, count),
            "glsl" => Command::new("glslangValidator"),
            _ => Command::new(std::env::var_os("DREAM_SLANG_PYTHON").unwrap_or("python3".into())),
        };
        match target {
            "glsl" => compiler.args(["-V", "-S", "comp", "-o"]).args([&compiled, &path]),
            _ => compiler.args([repository("tests/targets/slang.py"), path]),
        };
        let output = compiler.output().ok().filter(|it| !it.stderr.starts_with(b"slangpy is not installed"));
        let Some(output) = output else {
            leave_out(&format!("exported {target}"), "vulkan", "Its compiler is not installed\n");
            return None;
        };
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        Some(Gpu::open()?.compute(Code::SpirV(&std::fs::read(compiled).unwrap()), &self.buffers, count))
    }

    fn run_cuda(&self, source: &str, count: usize) -> Option<Vec<f64>> {
        (*NVRTC)?.compile(source, 75).unwrap_or_else(|log| panic!("{log}"));
        devices().contains(&"cuda").then_some(())?;
        if !Command::new("python3")
            .args(["-c", "import cupy"])
            .output()
            .is_ok_and(|probe| probe.status.success())
        {
            leave_out("running exported functions", "cuda", "Python with CuPy was not found\n");
            return None;
        }
        let mut host = Command::new("python3");
        host.args([repository("tests/exports/with_cupy.py"), self.scratch.path("caller.cuda")])
            .arg(count.to_string());
        for (binding, bytes) in &self.buffers {
            self.scratch.write(&format!("buffer{binding}"), bytes);
            host.arg(self.scratch.path(format!("buffer{binding}")));
        }
        Some(numbers(&Output::of(&mut host).success()))
    }
}

/// Of a printed list of `float`s.
pub fn numbers(list: &str) -> Vec<f64> {
    let words = list.trim().trim_matches(['[', ']']).split(", ");
    words.map(|word| word.parse::<f32>().unwrap_or_else(|_| panic!("`{word}` is no number")).into()).collect()
}

/// `tolerance` is relative above 1. A NaN must meet a NaN.
#[track_caller]
pub fn assert_close(what: &str, found: &[f64], expected: &[f64], tolerance: f64) {
    assert!(!expected.is_empty() && found.len() == expected.len(), "{what} gave {} numbers", found.len());
    let is_close = |x: f64, y: f64| {
        x == y || x.is_nan() && y.is_nan() || y.is_finite() && (x - y).abs() <= tolerance * y.abs().max(1.0)
    };
    let pairs = found.iter().zip(expected).enumerate();
    let wrong: Vec<_> = pairs.filter(|&(_, (&x, &y))| !is_close(x, y)).take(20).collect();
    assert!(wrong.is_empty(), "{what}, as (position, (found, expected)): {wrong:?}");
}
