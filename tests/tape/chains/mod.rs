//! Random chains of shaders on a tape, against finite differences in float64.

mod chain;

use crate::support::{Random, devices, setting};
use chain::{Chain, LENGTH, Link, SEEDS, View, written};
use dreamc::{Buffer, Commands, Device, DeviceOptions, ErrorKind, GpuError, Grid, Program, Vector};
use std::collections::HashMap;

const DIRECTIONS: usize = 3;
const STEP: f64 = 1e-6;
/// Of the size that the terms of a slope have together.
const TOLERANCE: f64 = 2e-3;

/// What a chain left, on one device and with one bound.
struct Outcome {
    buffers: Vec<Vec<f32>>,
    /// For each link that watches.
    gradients: Vec<(usize, Vec<f32>)>,
    peak_bytes: u64,
}

type Pairs = Buffer<Vector<f32, 2>>;

fn pairs(device: &Device) -> Result<Pairs, GpuError> {
    device.buffer_zeroed(LENGTH / 2)
}

/// Commands are enqueued in lists of random lengths.
fn run(
    chain: &Chain,
    program: &Program,
    device: &Device,
    memory: Option<u64>,
    random: &mut Random,
) -> Result<Outcome, GpuError> {
    let filled = |values: &Vec<f32>| pairs(device).and_then(|it| it.as_floats()?.write(values).map(|()| it));
    let mut buffers = chain.start.iter().map(filled).collect::<Result<Vec<_>, _>>()?;
    let (list, loss) = (device.buffer_zeroed::<f32>(LENGTH)?, device.buffer_zeroed::<f32>(2)?);
    let (count, mut commands, mut watched) = (device.buffer_zeroed::<i32>(1)?, Commands::new(), Vec::new());
    let tape = memory.map_or_else(|| device.tape(), |bytes| device.tape_with_memory(bytes))?;
    for (time, link) in chain.links.iter().enumerate() {
        let is_on_host =
            matches!(link, Link::Write(_) | Link::Watch(_) | Link::Detach(_) | Link::Replace(..));
        if is_on_host || random.one_in(8) {
            device.enqueue(&std::mem::take(&mut commands))?;
        }
        let at = |view: View| {
            buffers[view.buffer].as_floats().and_then(|it| it.slice(view.start, view.len)).unwrap()
        };
        let call = |name: &str, views: &[View]| {
            let call = program.shader(name).unwrap().call(Grid::threads(views[0].len));
            views.iter().fold(call, |call, &view| call.buffer(&at(view)))
        };
        match *link {
            Link::Mix(a, b, out, count) => {
                _ = commands.dispatch(call("mix", &[a, b, out]).value(&(count as i32)))
            }
            Link::Blur(a, out) => _ = commands.dispatch(call("blur", &[a, out])),
            Link::Bend(a, out, count) => {
                _ = commands.dispatch(call("bend", &[a, out]).value(&(count as i32)))
            }
            Link::Pull(a, out) => _ = commands.dispatch(call("pull", &[a, out])),
            Link::Scatter(a, out, other) => _ = commands.dispatch(call("scatter", &[a, out, other])),
            Link::Advance(a, state, sums) => _ = commands.dispatch(call("advance", &[a, state, sums])),
            Link::Score(a, state) => _ = commands.dispatch(call("score", &[a, state]).buffer(&loss)),
            Link::Couple(a, b) => _ = commands.dispatch(call("couple", &[a, b])),
            Link::Fork(a, b, out, other) => _ = commands.dispatch(call("fork", &[a, b, out, other])),
            Link::Spend(a, state, out) => _ = commands.dispatch(call("spend", &[a, state, out])),
            Link::Relay(a, between, out) => _ = commands.dispatch(call("relay", &[a, between, out])),
            Link::Turn(out) => {
                let slice = buffers[out.buffer].slice(out.start / 2, out.len / 2)?;
                commands.dispatch(
                    program.shader("turn").unwrap().call(Grid::threads(slice.len())).buffer(&slice),
                );
            }
            Link::Fix(out, count) => _ = commands.dispatch(call("fix", &[out]).value(&(count as i32))),
            Link::Show(a) => _ = commands.dispatch(call("show", &[a]).buffer(&list)),
            Link::Collect(a, out) => {
                let drain = program.shader("drain").unwrap().call(Grid::threads(0)).threads_from(&count);
                commands.clear(&count).dispatch(call("append", &[a]).buffer(&list).buffer(&count));
                commands.dispatch(drain.buffer(&list).buffer(&count).buffer(&at(out)));
            }
            Link::Total(a) => _ = commands.dispatch(call("total", &[a]).buffer(&loss)),
            Link::Copy(a, out) => _ = commands.copy(&at(a), 0..a.len, &at(out), 0),
            Link::Clear(out) => _ = commands.clear(&at(out)),
            Link::Write(out) => at(out).write(&Vec::from_iter((0..out.len).map(written)))?,
            Link::Watch(out) => watched.push((time, tape.watch(&at(out))?)),
            Link::Detach(out) => tape.detach(&at(out))?,
            Link::Replace(buffer, destroys) => {
                let old = std::mem::replace(&mut buffers[buffer], pairs(device)?);
                device.enqueue(Commands::new().copy(&old, 0..old.len(), &buffers[buffer], 0))?;
                destroys.then(|| old.destroy());
            }
        }
    }
    device.enqueue(&commands)?;
    let read = || buffers.iter().map(|it| it.as_floats()?.read()).collect::<Result<Vec<_>, _>>();
    let before = read()?;
    tape.backward_from(&loss, &device.buffer_from(&SEEDS)?)?;
    assert_eq!(read()?, before, "`backward` changed a buffer");
    let gradients =
        watched.iter().map(|(time, it)| Ok((*time, it.read()?))).collect::<Result<_, GpuError>>()?;
    Ok(Outcome { buffers: before, gradients, peak_bytes: tape.peak_bytes() })
}

fn compare(chain: &Chain, outcome: &Outcome, random: &mut Random) -> Result<(), String> {
    let mut detached = HashMap::new();
    let expected = chain.evaluate(None, &mut detached).0.concat();
    let is_wrong =
        |&(&found, &expected): &(&f32, &f64)| (f64::from(found) - expected).abs() > 1e-3 || found.is_nan();
    if let Some((found, expected)) = outcome.buffers.concat().iter().zip(&expected).find(is_wrong) {
        return Err(format!("a buffer holds {found}, not {expected}"));
    }
    for (time, gradients) in &outcome.gradients {
        for _ in 0..DIRECTIONS {
            let direction = Vec::from_iter(
                gradients.iter().map(|_| random.between(0.5, 1.0) * random.pick(&[-1.0, 1.0])),
            );
            let [above, below] = [STEP, -STEP].map(|step| {
                let nudge = Vec::from_iter(direction.iter().map(|along| along * step));
                chain.evaluate(Some((*time, &nudge)), &mut detached).1
            });
            let terms =
                gradients.iter().zip(&direction).map(|(&gradient, along)| f64::from(gradient) * along);
            let (found, expected) = (terms.clone().sum::<f64>(), (above - below) / (2.0 * STEP));
            let allowed = TOLERANCE * terms.map(|term| term * term).sum::<f64>().sqrt() + 1e-5;
            if (found - expected).abs() > allowed || found.is_nan() {
                return Err(format!("link {time} has the slope {found}, not {expected}"));
            }
        }
    }
    Ok(())
}

/// With the default memory, with the least that the tape asks for, and with some more than that.
fn test(seed: u64, program: &Program, device: &Device) -> Result<(), String> {
    let random = &mut Random::new(seed);
    let chain = Chain::new(random, device.is_exact());
    let least = match run(&chain, program, device, Some(0), random) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => super::bytes_needed(&error),
        other => return Err(format!("with no memory at all: {:?}", other.err())),
    };
    for memory in [None, Some(least), Some(least + random.below(4 * least as usize) as u64)] {
        let fault = match run(&chain, program, device, memory, random) {
            Ok(outcome) if memory.is_some_and(|bytes| outcome.peak_bytes > bytes) => {
                Err(format!("it held {} bytes", outcome.peak_bytes))
            }
            Ok(outcome) => compare(&chain, &outcome, random),
            Err(error) => Err(error.to_string()),
        };
        fault.map_err(|fault| format!("with the bound {memory:?}, {fault}\n{:?}", chain.links))?;
    }
    Ok(())
}

#[test]
fn random_chains_match_finite_differences() {
    let program = Program::from_source("shaders.dream", include_str!("shaders.dream")).unwrap();
    let chosen = std::env::var("DREAM_CHAIN_DEVICES");
    let names = chosen.as_ref().map_or_else(|_| devices().to_vec(), |names| names.split(',').collect());
    let (first, mut failed) = (setting("DREAM_SEED", 0), Vec::new());
    for name in names {
        let devices = [false, true]
            .map(|exact| Device::open(&DeviceOptions::default().device(name).exact(exact)).unwrap());
        for seed in first..first + setting("DREAM_CHAINS", if name == "cpu" { 60 } else { 6 }) {
            if let Err(fault) = test(seed, &program, &devices[usize::from(seed % 6 == 5)]) {
                eprintln!("chain {seed} on {name}: {fault}\n");
                failed.push(format!("{seed} on {name}"));
            }
        }
    }
    assert!(failed.is_empty(), "these chains failed: {}", failed.join(", "));
}
