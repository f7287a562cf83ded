//! The queue over a back end that runs nothing, and that stalls or fails when a test says so.

use crate::support::compile;
use dreamc_ir::{Module, Scalar, Shape};
use dreamc_plan::{Plan, Profile};
use dreamc_runtime::device::{
    Access, Allocated, Backend, BackendKind, BindingRules, Buffer, Closing, Command, Compiled, Device,
    DeviceInfo, DeviceKind, Fault, GpuError, Grid, Launch, List, Memory, Then, Work,
};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(60);
const ROOM: u64 = 1 << 20;

/// The back end goes by these names.
static MODULE: LazyLock<Arc<Module>> = LazyLock::new(|| {
    let names = ["good", "stalls", "stalls_compiling", "fails", "loses", "needs_room"];
    let shaders = names.map(|name| format!("@compute(1) fun {name}(x: GpuBuffer<float>) {{ x[0] = 1.0f; }}"));
    let mixed = "@compute(1) fun mixed(a: GpuBuffer<float>, b: GpuBuffer<float>, c: GpuBuffer<float>, d: GpuBuffer<float>) {
        GpuAtomic.add_float(a, 0, b[0]);
        c[0] = (float)d.length;
    }";
    Arc::new(compile(&format!("import system.gpu; {} {mixed}", shaders.join("\n"))).module)
});

/// What the back end has done, and what the test has said to it.
#[derive(Default)]
struct Log {
    lines: Mutex<Vec<String>>,
    changed: Condvar,
    used_bytes: AtomicU64,
    is_guest: bool,
}

impl Log {
    fn say(&self, line: &str) {
        self.lines.lock().unwrap().push(line.into());
        self.changed.notify_all();
    }

    fn has(&self, line: &str) -> bool {
        self.lines.lock().unwrap().iter().any(|said| said == line)
    }

    fn hear(&self, line: &str) {
        let is_unsaid = |lines: &mut Vec<String>| !lines.iter().any(|said| said == line);
        let (lines, waited) =
            self.changed.wait_timeout_while(self.lines.lock().unwrap(), PATIENCE, is_unsaid).unwrap();
        drop(lines);
        assert!(!waited.timed_out(), "`{line}` never came");
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.lines.lock().unwrap()).join(", ")
    }
}

struct Scripted(DeviceInfo, Arc<Log>);

struct Counted(u64, Arc<Log>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.used_bytes.fetch_sub(self.0, Ordering::Relaxed);
    }
}

impl Backend for Scripted {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn binding_rules(&self) -> BindingRules {
        BindingRules { alignment: 16, mixes_uses: true }
    }

    fn is_guest(&self) -> bool {
        self.1.is_guest
    }

    fn allocate(&self, size: u64) -> Result<Allocated, GpuError> {
        let (used, counted) =
            (self.1.used_bytes.fetch_add(size, Ordering::Relaxed), Counted(size, self.1.clone()));
        if used + size <= ROOM {
            Ok(Box::new(counted))
        } else {
            Err(GpuError::OutOfMemory("it is full".into()))
        }
    }

    fn compile(&self, _: &Arc<Module>, plan: &Plan) -> Result<Compiled, GpuError> {
        if plan.name == "stalls_compiling" {
            self.1.say("compiling");
            self.1.hear("go on");
        }
        Ok(Box::new(()))
    }

    fn capture(&self, _: &[Command]) -> Option<Compiled> {
        self.1.say("capture");
        Some(Box::new(()))
    }

    fn write(&self, _: &Memory, _: u64, _: &[u8]) -> Result<(), GpuError> {
        self.1.say("write");
        Ok(())
    }

    fn run(&self, commands: &[&Command], then: &mut Then) -> Result<(), Fault> {
        for (position, command) in commands.iter().enumerate() {
            let line = match command {
                Command::Dispatch(dispatch) => &dispatch.kernel.plan.name,
                Command::Copy { .. } => "copy",
                Command::Clear { .. } => "clear",
                Command::Write { .. } => "write",
                Command::Repeat(_) => "graph",
            };
            self.1.say(line);
            let outcome = match line {
                "fails" => Err(GpuError::Validation("the driver objects".into())),
                "needs_room" => self.allocate(ROOM / 2).map(drop),
                _ => Ok(()),
            };
            outcome.map_err(|error| Fault { position, error, can_retry: true })?;
            if line == "stalls" {
                self.1.hear("go on");
            }
        }
        if !matches!(then, Then::Return) && self.1.has("loses") {
            let error = GpuError::DeviceLost("it is gone".into());
            return Err(Fault { position: commands.len(), error, can_retry: false });
        }
        Ok(())
    }

    fn time(&self, _: &Command) -> Result<Duration, GpuError> {
        panic!("timing")
    }

    fn check(&self) -> Result<(), GpuError> {
        Ok(())
    }
}

fn open() -> (Device, Arc<Log>, Buffer) {
    open_with(Log::default())
}

fn open_with(log: Log) -> (Device, Arc<Log>, Buffer) {
    let (name, driver, profile, log) = ("scripted".into(), String::new(), Profile::cpu(false), Arc::new(log));
    let info = DeviceInfo { name, backend: BackendKind::Cpu, kind: DeviceKind::Other, driver, profile };
    let device = Device::new(Box::new(Scripted(info, log.clone())), false);
    let buffer = floats(&device, 1 << 15).unwrap();
    (device, log, buffer)
}

fn floats(device: &Device, len: usize) -> Result<Buffer, GpuError> {
    device.allocate(&Shape::Scalar(Scalar::F32), len)
}

fn launch(name: &str, buffers: &[&Buffer]) -> Work {
    let shader = MODULE.shaders.iter().position(|shader| shader.name == name).unwrap();
    let values = vec![0; buffers[0].device().contract(&MODULE, shader).unwrap().layout.stride as usize];
    let buffers = buffers.iter().copied().cloned().collect();
    Work::Launch(Launch { module: MODULE.clone(), shader, grid: Grid::Groups([1; 3]), buffers, values })
}

#[test]
fn work_starts_by_itself_and_nothing_but_a_wait_waits_for_it() {
    let (device, log, x) = open();
    device.enqueue(&[launch("stalls", &[&x])]).unwrap();
    log.hear("stalls");
    x.write(0, x.len(), &vec![0; 4 * x.len()]).unwrap();
    drop(floats(&device, 8).unwrap());
    let reused = floats(&device, 8).unwrap();
    device.enqueue(&[launch("good", &[&reused])]).unwrap();
    x.write(0, 1, &[0; 4]).unwrap();
    log.say("go on");
    device.wait().unwrap();
    assert_eq!(log.take(), "stalls, go on, write, clear, good, write");
}

#[test]
fn whoever_enqueues_without_end_is_held_back() {
    let (device, log, x) = open();
    device.enqueue(&[launch("stalls", &[&x])]).unwrap();
    log.hear("stalls");
    let (count, batch) = (AtomicU64::new(0), vec![Work::Clear { buffer: x, offset: 0, count: 1 }; 1000]);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..40 {
                device.enqueue(&batch).unwrap();
                if count.fetch_add(1, Ordering::Relaxed) == 15 {
                    log.say("nearly full");
                }
            }
        });
        log.hear("nearly full");
        std::thread::sleep(Duration::from_millis(300));
        let accepted = count.load(Ordering::Relaxed);
        log.say("go on");
        assert_eq!(accepted, 16);
    });
    device.wait().unwrap();
    assert_eq!(log.take().matches("clear").count(), 40_000);
}

#[test]
fn a_fault_shows_once_at_the_next_wait_and_names_its_dispatch() {
    let (device, log, x) = open();
    device.enqueue(&["good", "fails", "good"].map(|name| launch(name, &[&x]))).unwrap();
    log.hear("fails");
    // What the host gives a buffer must still reach it.
    x.write(0, 1, &[0; 4]).unwrap();
    drop(floats(&device, 8).unwrap());
    let _reused = floats(&device, 8).unwrap();
    device.enqueue(&[launch("good", &[&x]), Work::Clear { buffer: x.clone(), offset: 0, count: 1 }]).unwrap();
    let fault = x.read(0, 1, &mut [0; 4]).unwrap_err();
    assert_eq!(fault, GpuError::Validation("in `fails`, the driver objects".into()));
    device.submit(&[launch("good", &[&x])]).unwrap();
    assert_eq!(log.take(), "good, fails, write, clear, good");

    device.enqueue(&["good", "loses", "good"].map(|name| launch(name, &[&x]))).unwrap();
    assert_eq!(
        device.wait(),
        Err(GpuError::DeviceLost("it is gone; it was running `good` or `loses`".into()))
    );
}

#[test]
fn a_mistake_with_a_tape_leaves_a_fault_for_the_next_wait() {
    let (device, _, x) = open();
    let tape = device.tape(None).unwrap();
    device.enqueue(&[launch("fails", &[&x])]).unwrap();
    x.destroy();
    let refusal = GpuError::InvalidResource("the output has been destroyed".into());
    assert_eq!((tape.backward(&x, None), tape.check(&x)), (Err(refusal.clone()), Err(refusal)));
    assert_eq!(device.wait(), Err(GpuError::Validation("in `fails`, the driver objects".into())));
}

#[test]
fn a_fault_that_no_wait_has_reported_is_a_panic_when_the_device_closes() {
    let (device, _, x) = open();
    let close = || catch_unwind(AssertUnwindSafe(|| drop(Closing(device.clone()))));
    device.enqueue(&[launch("fails", &[&x])]).unwrap();
    assert!(close().unwrap_err().downcast_ref::<String>().unwrap().contains("in `fails`"));
    device.enqueue(&[launch("fails", &[&x])]).unwrap();
    device.wait().unwrap_err();
    close().unwrap();
}

#[test]
fn the_pool_gives_memory_back_when_the_device_has_no_more() {
    let (device, log, x) = open();
    let most = (ROOM / 4 * 3 / 4) as usize;
    for len in [most, most - 1, most - 2] {
        device.enqueue(&[launch("good", &[&floats(&device, len).unwrap()])]).unwrap();
    }
    device.wait().unwrap();
    assert!(log.used_bytes.load(Ordering::Relaxed) > ROOM / 2);
    device.submit(&[launch("needs_room", &[&x])]).unwrap();
    let _held = floats(&device, most).unwrap();
    assert_eq!(floats(&device, most).err(), Some(GpuError::OutOfMemory("it is full".into())));
    let fault = device.submit(&[launch("needs_room", &[&x])]);
    assert_eq!(fault, Err(GpuError::OutOfMemory("in `needs_room`, it is full".into())));
}

#[test]
fn compiling_one_shader_blocks_no_other() {
    let (device, log, x) = open();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| device.submit(&[launch("stalls_compiling", &[&x])]).unwrap());
        }
        log.hear("compiling");
        device.submit(&[launch("good", &[&x])]).unwrap();
        log.say("go on");
    });
    assert_eq!(log.take(), "compiling, good, go on, stalls_compiling, stalls_compiling");
}

#[test]
fn a_list_that_is_submitted_again_is_one_graph_until_it_changes() {
    let (device, log, x) = open();
    let mut list = List::default();
    list.work_mut().push(launch("good", &[&x]));
    (0..3).for_each(|_| device.submit_list(&list).unwrap());
    assert_eq!(log.take(), "good, capture, graph, graph");
    list.work_mut().push(launch("good", &[&x.slice(1, 2).unwrap()]));
    (0..2).for_each(|_| device.submit_list(&list).unwrap());
    assert_eq!(log.take(), "good, copy, good, copy, capture, graph");
    assert!(matches!(open().0.submit_list(&list), Err(GpuError::WrongDevice(_))));

    let before = log.used_bytes.load(Ordering::Relaxed);
    x.destroy();
    assert_eq!(before - log.used_bytes.load(Ordering::Relaxed), 4 * x.len() as u64);
    assert!(matches!(device.submit_list(&list), Err(GpuError::InvalidResource(_))));
}

#[test]
fn work_says_what_it_reads_overwrites_and_adds_to() {
    let (device, _, x) = open();
    let accesses =
        |work| Vec::from_iter(device.accesses(&work).unwrap().iter().map(|(view, how)| (view.bytes(), *how)));
    let [a, b, c, d] = [0, 1, 2, 3].map(|k| x.slice(k, 1).unwrap());
    assert_eq!(
        accesses(launch("mixed", &[&a, &b, &c, &d])),
        [(0..4, Access::Add), (4..8, Access::Read), (8..12, Access::Update), (12..16, Access::Length)]
    );
    let source = x.slice(10, 5).unwrap();
    let copy =
        Work::Copy { source, source_offset: 1, destination: x.clone(), destination_offset: 2, count: 3 };
    assert_eq!(accesses(copy), [(44..56, Access::Read), (8..20, Access::Overwrite)]);
}

#[test]
fn a_fault_fails_another_threads_tape_only_where_it_may_have_cancelled_its_work() {
    for (is_guest, is_own, fails) in [(false, false, true), (true, true, true), (true, false, false)] {
        let (device, _, x) = open_with(Log { is_guest, ..Log::default() });
        let (y, _turn) = (floats(&device, 4).unwrap(), device.take_turn());
        let tape = device.tape(None).unwrap();
        tape.watch(&y, &floats(&device, 4).unwrap()).unwrap();
        let fail = || drop(device.submit(&[launch("fails", &[&x])]).unwrap_err());
        if is_own {
            fail()
        } else {
            std::thread::scope(|scope| drop(scope.spawn(fail)))
        }
        let outcome = tape.backward(&y, None).map_err(|error| error.to_string());
        assert_eq!(outcome.err().map(|text| text.contains("the driver objects")), fails.then_some(true));
    }
}
