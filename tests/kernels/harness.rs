//! Runs several kernels in one program, and compares their buffers with the evaluator's.

use super::tree::Kernel;
use super::variables::{BUFFERS, PATTERN, PRELUDE, READ_ONLY};
use crate::support::{Output, Random, Scratch, run};
use std::fmt::Write;
use std::time::Duration;

/// What a program may take, for itself and for each of its kernels.
const PATIENCE: Duration = Duration::from_secs(20);

const LANES: &str = "import system.gpu;

@compute(64)
fun lanes(size: GpuBuffer<uint>): void { size[0] = subgroup_size(); }

async fun main(): Result<Unit, GpuError> {
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    if device.supports(GpuFeature.Subgroups) {
        let size = device.buffer_alloc<uint>(1)?;
        GpuShaders.lanes.dispatch(device, GpuDispatch.threads_1d(1), size).await?;
        System.println(size.read().await?[0]);
    }
}
";

/// A device's name, with the size of its subgroups if it has any.
pub struct Device {
    pub name: String,
    lanes: Option<usize>,
}

impl Device {
    pub fn open(name: &str) -> Self {
        Self { name: name.to_owned(), lanes: run(LANES, &["--device", name]).success().trim().parse().ok() }
    }
}

/// A kernel, and the name and scalars of each buffer that its program prints.
pub struct Case {
    pub kernel: Kernel,
    expected: Vec<(String, Vec<f64>)>,
}

#[derive(Clone)]
pub enum Fault {
    Wrong(String),
    Failed(String),
    Hung,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Wrong(text) | Self::Failed(text) => f.write_str(text),
            Self::Hung => f.write_str("it did not end in time"),
        }
    }
}

impl Case {
    /// The first kernel drawn from `seed` whose results are exact.
    pub fn draw(seed: u64, device: &Device) -> Self {
        let mut random = Random::new(seed);
        loop {
            if let Some(case) = Self::of(Kernel::generate(seed, &mut random, device.lanes)) {
                return case;
            }
        }
    }

    pub fn of(kernel: Kernel) -> Option<Self> {
        let mut expected = Vec::new();
        for (number, dispatch) in kernel.dispatches.iter().enumerate() {
            let buffers = kernel.evaluate(dispatch)?;
            let written = kernel.buffers().into_iter().filter(|&k| k >= READ_ONLY);
            expected.extend(
                written.map(|k| (format!("dispatch {number}: {}", BUFFERS[k].name), buffers[k].clone())),
            );
        }
        Some(Self { kernel, expected })
    }

    /// The function `runSEED`. Each row of its table is a dispatch: the grid, `n`, and the lengths.
    fn host_code(&self) -> String {
        let (seed, buffers) = (self.kernel.seed, self.kernel.buffers());
        let rows = self.kernel.dispatches.iter().map(|dispatch| {
            let lengths = buffers.iter().map(|&k| dispatch.lengths[k]);
            dispatch.groups.into_iter().chain([dispatch.n]).chain(lengths).collect::<Vec<_>>()
        });
        let (mut making, mut arguments, mut printing) = (String::new(), String::new(), String::new());
        for (column, &k) in (4..).zip(&buffers) {
            let (name, element) = (BUFFERS[k].name, BUFFERS[k].element);
            let _ = match element {
                "S" => writeln!(making, "        let {name} = device.buffer_alloc<S>(row[{column}])?;"),
                _ => writeln!(making, "        let {name} = filled<{element}>(device, row[{column}], {k});"),
            };
            arguments += &format!("{name}, ");
            if k >= READ_ONLY {
                let _ = writeln!(printing, "        show({name}).await;");
            }
        }
        format!(
            "async fun run{seed}(device: GpuDevice): Result<Unit, GpuError> {{
    for (let row in {:?}) {{
{making}        GpuShaders.kernel{seed}.dispatch(device, GpuDispatch.groups(row[0], row[1], row[2]), {arguments}row[3], 0).await?;
{printing}    }}
    return Ok(Unit());
}}

",
            rows.collect::<Vec<_>>()
        )
    }

    /// The first scalar that differs, in the lines that its program printed.
    fn compare(&self, lines: &[&str]) -> Option<Fault> {
        self.expected.iter().zip(lines).find_map(|((name, expected), line)| {
            let got: Vec<f64> =
                line.split([' ', ',', '[', ']']).filter_map(|word| word.parse().ok()).collect();
            assert_eq!(got.len(), expected.len(), "the length of {name}, in kernel {}", self.kernel.seed);
            let wrong: Vec<_> = (0..got.len()).filter(|&k| got[k] != expected[k]).collect();
            let &k = wrong.first()?;
            Some(Fault::Wrong(format!(
                "{name}[{k}] is {}, not {} ({} of {} differ)",
                got[k],
                expected[k],
                wrong.len(),
                got.len()
            )))
        })
    }
}

/// The options of `dreamc run` for kernels like this one.
pub fn flags(kernel: &Kernel) -> &'static [&'static str] {
    if Kernel::is_exact(kernel.seed) { &["--exact"] } else { &[] }
}

pub fn program(cases: &[Case]) -> String {
    let functions: String = cases.iter().map(|case| case.kernel.text() + &case.host_code()).collect();
    let calls: String =
        cases.iter().map(|case| format!("    run{}(device).await?;\n", case.kernel.seed)).collect();
    format!(
        "{PRELUDE}
{functions}fun filled<T>(device: GpuDevice, length: int, position: int): GpuBuffer<T> {{
    let values = Array.alloc<T>(length);
    for (let k in 0..length) values[k] = (T)({PATTERN});
    return device.buffer_from(values).unwrap();
}}

async fun show<T>(buffer: GpuBuffer<T>): void {{
    System.println(buffer.read().await.unwrap());
}}

async fun main(): Result<Unit, GpuError> {{
    let device = GpuDevice.create(GpuBackend.Auto).await?;
{calls}}}
"
    )
}

/// The fault of each case, if it has one. All must have the same flags. If their program fails as a
/// whole, each is tried alone.
pub fn faults(cases: &[Case], device: &Device) -> Vec<Option<Fault>> {
    let scratch = Scratch::with_main(program(cases));
    let mut command = scratch.command();
    command.args(["run", "main.dream", "--device", &device.name]).args(flags(&cases[0].kernel));
    let fault = match Output::within(PATIENCE * (1 + cases.len() as u32), &mut command) {
        None => Fault::Hung,
        Some(Output { status: 0, stdout, .. }) => {
            let mut lines = stdout.lines();
            let compare = |case: &Case| {
                let own: Vec<_> = lines.by_ref().take(case.expected.len()).collect();
                let is_cut_short = own.len() < case.expected.len();
                if is_cut_short {
                    Some(Fault::Failed("lines are missing".to_owned()))
                } else {
                    case.compare(&own)
                }
            };
            return cases.iter().map(compare).collect();
        }
        Some(Output { status, stderr, .. }) => {
            let error = stderr.lines().find(|line| line.to_lowercase().starts_with("error"));
            Fault::Failed(format!("status {status}: {}", error.or(stderr.lines().last()).unwrap_or_default()))
        }
    };
    if cases.len() == 1 {
        return vec![Some(fault)];
    }
    let alone: Vec<_> = cases.chunks(1).flat_map(|case| faults(case, device)).collect();
    if alone.iter().any(Option::is_some) {
        return alone;
    }
    vec![Some(Fault::Failed(format!("only in a program with the kernels near it: {fault}"))); cases.len()]
}
