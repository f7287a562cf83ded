//! Random whole kernels, on each device, against an evaluator of their own. `docs/testing.md` lists the settings.

mod generator;
mod harness;
mod machine;
mod memory;
mod tree;
mod variables;

use crate::support::{devices, setting, shrink};
use harness::{Case, Device, Fault, faults, flags, program};
use std::io::Write;
use std::mem::discriminant;
use std::path::PathBuf;
use std::sync::Mutex;
use tree::Kernel;

/// How many kernels share a program, since opening a GPU takes longer than running one.
const BATCH: usize = 8;

/// Written directly, so that a long run shows it at once.
fn report(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// The results of `work` for all `items`, on all cores and in any order.
fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Vec<R> + Sync) -> Vec<R> {
    let queue = Mutex::new(items.iter());
    let next = || queue.lock().expect("no panic under the lock").next();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let start = |_| scope.spawn(|| std::iter::from_fn(next).flat_map(&work).collect::<Vec<_>>());
        let workers: Vec<_> = (0..cores).map(start).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("the harness has no fault")).collect()
    })
}

/// Saves a failing program, and reports it.
fn keep(case: &Case, device: &Device, fault: &Fault, suffix: &str) {
    let folder = std::env::var_os("DREAM_KEEP").map_or_else(std::env::temp_dir, PathBuf::from);
    let path = folder.join(format!("kernel_{}_{}{suffix}.dream", case.kernel.seed, device.name));
    let flags: String = flags(&case.kernel).iter().map(|flag| format!("// flags: {flag}\n")).collect();
    let text = format!("// On {}, {fault}\n{flags}{}", device.name, program(std::slice::from_ref(case)));
    std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, text)).expect("a writable folder");
    report(&format!("kernel {} on {}: {fault}; see {}", case.kernel.seed, device.name, path.display()));
}

fn keep_shrunk(seed: u64, device: &Device, fault: &Fault) {
    let (kernel, fault) =
        shrink((Case::draw(seed, device).kernel, fault.clone()), Kernel::smaller, |kernel| {
            let found = faults(&[Case::of(kernel.clone())?], device).pop()?;
            found.filter(|found| discriminant(found) == discriminant(fault))
        });
    keep(&Case::of(kernel).expect("it was evaluated before"), device, &fault, "_shrunk");
}

/// The seeds of the kernels that fail on a device, with their faults.
fn failures(seeds: &[u64], device: &Device) -> Vec<(u64, Fault)> {
    let (exact, others): (Vec<_>, Vec<_>) = seeds.iter().partition(|&&seed| Kernel::is_exact(seed));
    let mut batches: Vec<&[u64]> = exact.chunks(BATCH).chain(others.chunks(BATCH)).collect();
    batches.sort();
    let done = Mutex::new(0);
    let mut failed = in_parallel(&batches, |batch| {
        let cases: Vec<_> = batch.iter().map(|&seed| Case::draw(seed, device)).collect();
        let found = cases.iter().zip(faults(&cases, device)).filter_map(|(case, fault)| {
            Some((case.kernel.seed, fault.inspect(|fault| keep(case, device, fault, ""))?))
        });
        let found = found.collect();
        let mut done = done.lock().expect("no panic under the lock");
        *done += batch.len();
        if *done % 200 < batch.len() {
            report(&format!("kernels on {}: {done} of {} have run", device.name, seeds.len()));
        }
        found
    });
    failed.sort_by_key(|&(seed, _)| seed);
    failed
}

#[test]
fn random_kernels_match_their_evaluation() {
    let first = setting("DREAM_SEED", 0);
    let names = std::env::var("DREAM_KERNEL_DEVICES").unwrap_or_else(|_| devices().join(","));
    let devices: Vec<_> = names.split(',').map(Device::open).collect();
    let mut failed = Vec::new();
    for device in &devices {
        // A software driver takes seconds to build each pipeline.
        let count = setting("DREAM_KERNELS", if device.name == "cpu" { 48 } else { 6 });
        let seeds: Vec<_> = (first..first + count).collect();
        let found = failures(&seeds, device);
        report(&format!(
            "kernels on {}: {} passed, {} failed",
            device.name,
            seeds.len() - found.len(),
            found.len()
        ));
        failed.extend(found.into_iter().map(|(seed, fault)| (seed, device, fault)));
    }
    let shrunk = failed.len().min(setting("DREAM_SHRINK", 2) as usize);
    in_parallel(&failed[..shrunk], |(seed, device, fault)| vec![keep_shrunk(*seed, device, fault)]);
    let failed: Vec<_> =
        failed.iter().map(|(seed, device, _)| format!("{seed} on {}", device.name)).collect();
    assert!(failed.is_empty(), "these kernels failed: {}", failed.join(", "));
}
