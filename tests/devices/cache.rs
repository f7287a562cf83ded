//! Compiled kernels on disk.

use crate::support::{Output, Scratch, devices};
use std::collections::BTreeMap;
use std::fs;

/// Its machine code needs three addresses that differ in each process: a service, a table, and what a bad index reads.
const PROGRAM: &str = "
import system.gpu;

const STEPS: [float; 4] = [10, 20, 30, 40];

@compute(1)
fun work(x: GpuBuffer<float>): void {
    x[0] = 2 * GpuMath.exp(x[0]) + STEPS[(int)x[1]] + x[(int)x[2]];
}

async fun main(): Result<Unit, GpuError> {
    let device = GpuDevice.create(GpuBackend.Auto).await?;
    let x = device.buffer_from([0.0f, 2.0f, 99.0f])?;
    GpuShaders.work.dispatch(device, GpuDispatch.threads_1d(1), x).await?;
    System.println(x.read().await?[0]);
}";

#[test]
fn the_cache_never_changes_a_result() {
    for device in devices().iter().filter(|device| ["cpu", "cuda"].contains(device)) {
        let scratch = Scratch::with_main(PROGRAM);
        let run = |cache: &str| {
            let mut command = scratch.command();
            command.env("DREAM_CACHE_DIR", scratch.path(cache)).args([
                "run",
                "main.dream",
                "--device",
                device,
            ]);
            Output::of(&mut command).success()
        };
        let entries = || {
            let paths =
                scratch.path("cache").join(device).read_dir().unwrap().map(|entry| entry.unwrap().path());
            BTreeMap::from_iter(
                paths.map(|path| (path.clone(), path.metadata().unwrap().modified().unwrap())),
            )
        };
        assert_eq!(run("cache"), "32\n");
        let first = entries();
        assert_eq!(run("cache"), "32\n");
        assert_eq!(entries(), first);

        let entry = first.keys().next().unwrap();
        let whole = fs::read(entry).unwrap();
        fs::write(entry, &whole[..whole.len() / 2]).unwrap();
        assert_eq!(run("cache"), "32\n");
        assert_eq!(entry.metadata().unwrap().len(), whole.len() as u64);

        scratch.write("main.dream", PROGRAM.replace("30", "50"));
        assert_eq!(run("cache"), "52\n");
        let before = entries().len();
        scratch.write("main.dream", PROGRAM.replace("2 * ", "3 * "));
        assert_eq!(run("cache"), "33\n");
        assert_eq!(entries().len(), before + 1);
        assert_eq!(run("main.dream/below a file"), "33\n");
    }
}
