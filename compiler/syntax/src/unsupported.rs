//! The parts of Dream that dreamc leaves out, so that each is refused by name.

use crate::codes::UNSUPPORTED;
use dreamc_diagnostics::{Diagnostic, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Interfaces,
    Object,
    Is,
    Format,
    Variadics,
    WeakReferences,
    Destructors,
    Defer,
    Checked,
    PointerSizedIntegers,
    SmallIntegers,
    Threads,
    Generators,
    Promise,
    Extern,
    Graphics,
    RayTracing,
}

impl Feature {
    /// The feature that a type, class or library member belongs to. Ask only when the name did not
    /// resolve: a program may declare its own `Promise`.
    pub fn of_name(name: &str) -> Option<Self> {
        Some(match name {
            "object" => Self::Object,
            "isize" | "usize" => Self::PointerSizedIntegers,
            "short" | "ushort" => Self::SmallIntegers,
            "Fmt" => Self::Format,
            "Promise" => Self::Promise,
            "Thread" | "WebWorker" | "Task" | "Mutex" | "Lock" | "Semaphore" | "Channel" => Self::Threads,
            "Generator" => Self::Generators,
            "GpuSurface" | "GpuRenderPipeline" | "GpuRenderPass" | "GpuVertexBuffer" | "GpuIndexBuffer"
            | "ddx" | "ddy" | "fwidth" | "vertex_buffer_from" | "index_buffer_from" | "create_surface"
            | "render_pipeline" | "begin_render_pass" => Self::Graphics,
            "GpuAccelerationStructure"
            | "GpuRayQuery"
            | "GpuRay"
            | "ray_tracing_pipeline"
            | "build_bottom_level"
            | "build_top_level" => Self::RayTracing,
            _ => return None,
        })
    }

    pub fn of_attribute(name: &str) -> Option<Self> {
        Some(match name {
            "vertex" | "fragment" | "mesh" | "geometry" => Self::Graphics,
            "raygen" | "ray_generation" | "ray_gen" | "closest_hit" | "closesthit" | "any_hit" | "anyhit"
            | "miss" | "intersection" | "callable" => Self::RayTracing,
            _ => return None,
        })
    }

    /// What is unsupported, and what to write in its place.
    fn describe(self) -> (&'static str, &'static str) {
        const COMPUTE_ONLY: &str = "dreamc runs `@compute` shaders only";
        const ONE_AT_A_TIME: &str = "host code runs on one thread: `.await` each call in turn";
        match self {
            Self::Interfaces => ("interfaces are", "use a generic function or an enum with payloads"),
            Self::Object => ("the type `object` is", "use a generic parameter or an enum with payloads"),
            Self::Is => ("the `is` operator is", "use a `switch` on an enum's variants"),
            Self::Format => ("`Fmt.format` is", "use interpolation, as in `$\"{x:.2}\"`"),
            Self::Variadics => ("variadic parameters are", "take an array, and pass `[a, b, c]`"),
            Self::WeakReferences => {
                ("`weak` and `unowned` references are", "hold an ordinary reference or an index")
            }
            Self::Destructors => ("`del` destructors are", "write an ordinary method, and call it"),
            Self::Defer => ("`defer` is", "put the code before each way out of the block"),
            Self::Checked => ("`checked` arithmetic is", "integers wrap; compute in `long` and compare"),
            Self::PointerSizedIntegers => ("the types `isize` and `usize` are", "use `long` or `ulong`"),
            Self::SmallIntegers => ("the types `short` and `ushort` are", "use `int` or `uint`"),
            Self::Threads => ("threads, with `lock` and `shared`, are", ONE_AT_A_TIME),
            Self::Generators => {
                ("generators (`yield`) are", "return a `List`, or write `iterator()` and `next()`")
            }
            Self::Promise => ("`Promise` is", ONE_AT_A_TIME),
            Self::Extern => ("`extern` functions are", "give the function a body in Dream"),
            Self::Graphics => ("graphics stages and resources are", COMPUTE_ONLY),
            Self::RayTracing => ("ray-tracing stages and resources are", COMPUTE_ONLY),
        }
    }

    pub fn error(self, span: Span) -> Diagnostic {
        let (subject, help) = self.describe();
        Diagnostic::error(UNSUPPORTED, format!("{subject} unsupported"))
            .label(span, "not supported by dreamc")
            .help(help)
    }
}
