//! Compiles Dream's differentiable compute shaders, and runs them from Rust.
//!
//! | To | Use | Cargo feature |
//! |---|---|---|
//! | get SPIR-V, WGSL, MSL, HLSL, CUDA C++ or a `naga::Module` | [`Program`], [`Shader::translate`], [`Program::translate`] | none |
//! | get functions for shaders of your own | [`Program::exports`] | none |
//! | turn `.dream` files into typed Rust | [`build`], from `build.rs` | none |
//! | run shaders, on a device of their own or on your `wgpu::Device` | `Device` | `runtime` |
//! | run an ONNX model | `OnnxModel` | `runtime` |
//!
//! ```
//! use dreamc::{Program, Target};
//!
//! let program = Program::from_source(
//!     "cube.dream",
//!     "import system.gpu;
//!
//!     @differentiable
//!     fun cube(x: float): float { return x * x * x; }
//!
//!     @compute(64)
//!     fun slopes(xs: GpuBuffer<float>): void {
//!         let i = global_id().x;
//!         xs[i] = GpuDiff.forward(cube, GpuDiffPair(xs[i], 1.0f)).derivative();
//!     }",
//! )?;
//! let slopes = program.shader("slopes").unwrap();
//! assert!(slopes.translate(Target::Wgsl)?.passes()[0].text().unwrap().contains("@compute"));
//!
//! # #[cfg(feature = "runtime")] {
//! use dreamc::{Device, DeviceOptions, Grid};
//!
//! let device = Device::open(&DeviceOptions::default())?;
//! let xs = device.buffer_from(&[1.0f32, 2.0, 3.0])?;
//! device.run(slopes.call(Grid::threads(3)).buffer(&xs))?;
//! assert_eq!(xs.read()?, [3.0, 12.0, 27.0]);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Stability
//!
//! What is documented here follows semantic versioning. It shows types of three other crates, which it
//! exports: `naga`, `wgpu` and `half`'s `f16`. The `dreamc-*` crates beneath it have no stable API.
#![warn(missing_docs, missing_debug_implementations)]

pub mod build;
#[cfg(feature = "cli")]
#[doc(hidden)]
#[path = "../cli/mod.rs"]
pub mod cli;
mod diagnostic;
mod disk;
mod element;
mod exports;
mod program;
#[cfg(feature = "runtime")]
mod runtime;
mod translation;

pub use diagnostic::{CompileError, Diagnostic, Label, Location, Severity};
pub use element::{Element, Vector};
pub use exports::{ExportOptions, Exports, Language};
pub use half::f16;
pub use naga;
pub use program::{Program, Shader};
pub use translation::{Features, Pass, Target, Translation};
#[cfg(feature = "runtime")]
pub use {runtime::*, wgpu};

/// For [`element!`] and generated code alone.
#[doc(hidden)]
pub use element::{Layout as __Layout, Slots as __Slots};

/// The examples in the manual are tested.
#[cfg(all(doctest, feature = "runtime"))]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
