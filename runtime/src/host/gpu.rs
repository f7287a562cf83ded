//! What `system.gpu` calls. A function that can fail returns whether it succeeded, and leaves the
//! error for `gpu_last_error`.

use super::queue::{self, Commands};
use super::skips::{NOTE_COUNTED, Watch};
use super::{Host, Object, Registry, Stop, print_error};
use crate::device::{BackendKind, Buffer, Device, GpuError, Grid, Launch, Request, Work, targeted_backends};
use dreamc_ir::{LayerShape, Scalar, ShaderParamKind, ShapeId};
use dreamc_plan::{Feature, Profile};
use rustc_hash::FxHashSet;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

#[derive(Default)]
struct State {
    last_error: Cell<Option<GpuError>>,
    /// What has been said on standard error.
    told: RefCell<FxHashSet<String>>,
}

/// What an encoder has recorded, or the first thing that went wrong.
pub(super) type Recording = RefCell<Result<Commands, GpuError>>;

pub(super) fn register(registry: &mut Registry) {
    registry.add("gpu_last_error", last_error);
    registry.add("gpu_shader_backends", |host: &Host| {
        targeted_backends(&host.module).into_iter().fold(0, |bits, backend| bits | 1 << backend as i32)
    });
    register_devices(registry);
    register_buffers(registry);
    register_work(registry);
    register_tuning(registry);
    register_optimizers(registry);
}

fn register_devices(registry: &mut Registry) {
    registry.add("gpu_open", |host: &Host, backend: i32, wish: String, require_gpu: bool, exact: bool| {
        let options = &host.options;
        let request = Request {
            device: Some(wish.as_str()).filter(|wish| !wish.is_empty()).or(options.device.as_deref()),
            require_gpu: require_gpu || options.require_gpu,
            checked: options.checked,
            exact: exact || options.exact,
            shaders: &host.module.user_shaders().cloned().collect::<Vec<_>>(),
        };
        outcome(host, open(host, backend, &request).map(|device| Object::native(device, 0)))
    });
    registry.add("gpu_device_details", |_: &Host, handle: Object| {
        let details =
            |device: &Device| (device.info().driver.clone(), device.info().kind as i32, device.is_exact());
        device(&handle).map(details).unwrap_or_default()
    });
    registry.add("gpu_device_limits", |_: &Host, handle: Object| -> (i64, i64, i64, i64) {
        let limits = device(&handle).map(|device| device.info().profile.limits).unwrap_or_default();
        let limits = [
            limits.workgroup_threads.into(),
            limits.workgroup_bytes,
            limits.storage_buffers.into(),
            limits.binding_bytes,
        ];
        limits.map(|limit| i64::try_from(limit).unwrap_or(i64::MAX)).into()
    });
    registry.add("gpu_device_backend", |_: &Host, handle: Object| {
        device(&handle).map_or(0, |device| device.info().backend as i32)
    });
    registry.add("gpu_device_name", |_: &Host, handle: Object| {
        device(&handle).map_or(String::new(), |device| device.info().name.clone())
    });
    let questions = [
        ("gpu_device_supports", Profile::has as fn(&_, _) -> _),
        ("gpu_device_accelerates", Profile::accelerates),
    ];
    for (name, ask) in questions {
        registry.add(name, move |_: &Host, handle: Object, feature: i32| -> bool {
            let feature = Feature::ALL.into_iter().find(|&known| known as i32 == feature);
            device(&handle)
                .ok()
                .zip(feature)
                .is_some_and(|(device, feature)| ask(&device.info().profile, feature))
        });
    }
    registry.add("gpu_device_streams_tiles", |_: &Host, handle: Object| {
        device(&handle).is_ok_and(|device| device.info().profile.warpgroups)
    });
    registry.add("gpu_device_check", |host: &Host, handle: Object| {
        status(host, device(&handle).and_then(Device::check))
    });
    registry.add("gpu_device_wait", |host: &Host, handle: Object| {
        status(host, device(&handle).and_then(|device| queue::wait(host, device)))
    });
}

fn register_buffers(registry: &mut Registry) {
    registry.add("gpu_buffer_alloc", |host: &Host, handle: Object, shape: i32, length: i32| {
        let allocate = || {
            let negative = |_| GpuError::InvalidResource(format!("a buffer cannot have {length} elements"));
            device(&handle)?
                .allocate(host.module.shape(ShapeId(shape as u32)), length.try_into().map_err(negative)?)
        };
        outcome(host, allocate().map(buffer_object))
    });
    registry.add("gpu_buffer_write", |host: &Host, handle: Object, offset: i32, data: Object| {
        let write = |buffer: &Buffer| buffer.write(offset.into(), data.length(), data.bytes());
        status(host, writable(host, &handle).and_then(write))
    });
    registry.add("gpu_buffer_read", |host: &Host, handle: Object, offset: i32, count: i32| {
        outcome(
            host,
            buffer(&handle)
                .and_then(|buffer| queue::waiting(host, buffer.device(), || read(buffer, offset, count))),
        )
    });
    registry.add("gpu_buffer_slice", |_: &Host, handle: Object, offset: i32, count: i32| {
        let slice = buffer(&handle).and_then(|buffer| buffer.slice(offset.into(), count.into()));
        slice.map(buffer_object).map_err(|error| Stop::panic(format!("cannot take a slice: {error}")))
    });
    registry.add("gpu_buffer_as_floats", |_: &Host, handle: Object| {
        buffer(&handle)
            .and_then(Buffer::as_words)
            .map(buffer_object)
            .map_err(|error| Stop::panic(error.to_string()))
    });
    registry.add("gpu_buffer_extent", |_: &Host, handle: Object| -> (i64, i64, i64) {
        let extent = |buffer: &Buffer| [buffer.identity(), buffer.bytes().start, buffer.bytes().end];
        buffer(&handle).map_or([0; 3], extent).map(|number| number as i64).into()
    });
    registry.add("gpu_buffer_regrouped", |host: &Host, handle: Object, shape: i32| {
        let regrouped =
            buffer(&handle).map(|buffer| buffer.regrouped(host.module.shape(ShapeId(shape as u32))));
        regrouped.map(buffer_object).unwrap_or_default()
    });
    registry.add("gpu_invalid_arguments", |_: &Host, reason: String| {
        Object::native(GpuError::InvalidResource(reason), 0)
    });
    registry.add("gpu_buffer_destroy", |_: &Host, handle: Object| {
        buffer(&handle).into_iter().for_each(Buffer::destroy)
    });
}

fn register_work(registry: &mut Registry) {
    registry.add("gpu_workgroup_size", |host: &Host, shader: i32| -> (i32, i32, i32) {
        host.module.shaders[shader as usize].workgroup_size.map(|len| len as i32).into()
    });
    registry.add("gpu_grid", |_: &Host, counts: Object| counts);
    registry.add(
        "gpu_dispatch",
        |host: &Host,
         handle: Object,
         x: i32,
         y: i32,
         z: i32,
         counts: Object,
         shader: i32,
         arguments: Object,
         waits: bool| {
            let work = grid([x, y, z], &counts).and_then(|grid| launch(host, grid, shader, &arguments));
            status(host, work.and_then(|work| queue::run_one(host, device(&handle)?, work, waits)))
        },
    );
    registry.add("gpu_recording", |_: &Host| Object::native(Recording::new(Ok(Commands::default())), 0));
    registry.add(
        "gpu_record_dispatch",
        |host: &Host,
         recording: Object,
         x: i32,
         y: i32,
         z: i32,
         counts: Object,
         shader: i32,
         arguments: Object| {
            record(
                &recording,
                grid([x, y, z], &counts).and_then(|grid| launch(host, grid, shader, &arguments)),
            );
        },
    );
    registry.add("gpu_record_invalid", |_: &Host, recording: Object, reason: String| {
        record(&recording, Err(GpuError::InvalidResource(reason)));
    });
    registry.add(
        "gpu_record_copy",
        |_: &Host, recording: Object, source: Object, from: i32, destination: Object, to: i32, count: i32| {
            let copy = || {
                let (source, destination) = (buffer(&source)?.clone(), buffer(&destination)?.clone());
                Ok(Work::Copy {
                    source,
                    source_offset: from.into(),
                    destination,
                    destination_offset: to.into(),
                    count: count.into(),
                })
            };
            record(&recording, copy());
        },
    );
    registry.add(
        "gpu_record_clear",
        |_: &Host, recording: Object, handle: Object, offset: i32, count: i32| {
            let clear = |buffer: &Buffer| Work::Clear {
                buffer: buffer.clone(),
                offset: offset.into(),
                count: count.into(),
            };
            record(&recording, buffer(&handle).map(clear));
        },
    );
    registry.add(
        "gpu_record_layer_update",
        |_: &Host,
         recording: Object,
         layer: Object,
         inputs: i32,
         outputs: i32,
         weights: Object,
         biases: Object| {
            let shape = LayerShape { inputs: inputs as u32, outputs: outputs as u32, packed: true };
            let update = |layer: &Buffer| {
                layer.device().update_layer(layer, shape, buffer(&weights)?, buffer(&biases)?)
            };
            record(&recording, buffer(&layer).and_then(update));
        },
    );
    registry.add("gpu_record_misuse", |_: &Host, recording: Object, wrong_device: bool, reason: String| {
        record(
            &recording,
            Err(if wrong_device { GpuError::WrongDevice(reason) } else { GpuError::Validation(reason) }),
        );
    });
    registry.add("gpu_submit", |host: &Host, handle: Object, recording: Object, waits: bool| {
        let run = |recording: &Recording| {
            let mut commands = recording.borrow_mut();
            queue::run_all(host, device(&handle)?, commands.as_mut().map_err(|error| error.clone())?, waits)
        };
        status(host, native(&recording, "command buffer").and_then(run))
    });
}

fn register_tuning(registry: &mut Registry) {
    registry.add("gpu_device_winner", |_: &Host, handle: Object, job: String| {
        device(&handle).ok().and_then(|device| device.winner(&job)).map_or(-1, i32::from)
    });
    registry
        .add("gpu_device_may_tune", |_: &Host, handle: Object| device(&handle).is_ok_and(Device::may_tune));
    registry.add(
        "gpu_device_tune",
        |_: &Host, handle: Object, job: String, ways: i32, a: Object, b: Object, c: Object| {
            let work = |recording: &Object| {
                let recording: &Recording = native(recording, "command buffer").ok()?;
                Some(recording.borrow().as_ref().ok()?.list.work().to_vec())
            };
            let ways = Vec::from_iter([&a, &b, &c].into_iter().take(ways as usize).map(work));
            device(&handle).map_or(-1, |device| i32::from(device.tune(&job, &ways)))
        },
    );
}

fn register_optimizers(registry: &mut Registry) {
    fn watch(handle: &Object) -> &Rc<Watch> {
        handle.as_native().expect("the library passes a watch")
    }
    registry.add("optimizer_watch", |host: &Host, tallies: Object| {
        buffer(&tallies)
            .map(|tallies| Object::native(Watch::start(host, tallies.clone()), 0))
            .unwrap_or_default()
    });
    registry.add("optimizer_add_group", |host: &Host, handle: Object, part: String| {
        watch(&handle).add_group(host, &part)
    });
    registry.add(NOTE_COUNTED, |_: &Host, handle: Object, skipped: i32| watch(&handle).note_counted(skipped));
    registry.add("optimizer_record_step", |_: &Host, handle: Object, recording: Object| {
        if let Some(recording) = recording.as_native::<Recording>()
            && let Ok(commands) = &mut *recording.borrow_mut()
        {
            commands.steps.push(watch(&handle).clone());
        }
    });
    registry.add("optimizer_float_words", |host: &Host, shape: i32| {
        let shape = host.module.shape(ShapeId(shape as u32));
        let (floats, others): (Vec<_>, Vec<_>) =
            shape.leaves().into_iter().partition(|leaf| leaf.scalar == Scalar::F32);
        let mut words = vec![0; if others.is_empty() { 0 } else { shape.packing().stride() as usize / 4 }];
        for leaf in floats.iter().filter(|_| !others.is_empty()) {
            (0..leaf.cells()).for_each(|cell| words[leaf.cell_offset(cell) as usize / 4] = 1);
        }
        super::library::int_array(&words).ok_or_else(Stop::out_of_memory)
    });
    registry.add("optimizer_float_bits", |host: &Host, shape: i32, element: Object| {
        let shape = host.module.shape(ShapeId(shape as u32));
        let (layout, mut words) = (shape.heap_layout(), vec![0; shape.packing().stride() as usize / 4]);
        for (leaf, field) in shape.leaves().iter().zip(&layout.fields) {
            let floats = element.bytes()[field.offset as usize..].as_chunks().0;
            for (cell, &bytes) in (0..leaf.cells()).zip(floats).filter(|_| leaf.scalar == Scalar::F32) {
                words[leaf.cell_offset(cell) as usize / 4] = i32::from_ne_bytes(bytes);
            }
        }
        super::library::int_array(&words).ok_or_else(Stop::out_of_memory)
    });
}

pub fn outcome<T: Default>(host: &Host, result: Result<T, GpuError>) -> Result<(bool, T), Stop> {
    match result {
        Ok(value) => Ok((true, value)),
        Err(GpuError::Stopped(stop)) => Err(stop),
        Err(error) => {
            host.state::<State>().last_error.set(Some(error));
            Ok((false, T::default()))
        }
    }
}

pub(super) fn status(host: &Host, result: Result<(), GpuError>) -> Result<bool, Stop> {
    outcome(host, result).map(|(succeeded, ())| succeeded)
}

/// The variant's number as `last_error` in the library reads it, its number, and its text.
fn last_error(host: &Host) -> (i32, i32, String) {
    match host.state::<State>().last_error.take().expect("a call has just failed") {
        GpuError::NoDevice(reason) => (0, 0, reason),
        GpuError::BackendNotCompiled(backend) => (1, backend as i32, String::new()),
        GpuError::BackendUnavailable(reason) => (2, 0, reason),
        GpuError::DeviceLost(reason) => (3, 0, reason),
        GpuError::InvalidResource(reason) => (4, 0, reason),
        GpuError::WrongDevice(reason) => (5, 0, reason),
        GpuError::UnsupportedCapability(feature) => (6, feature as i32, String::new()),
        GpuError::OutOfMemory(reason) => (7, 0, reason),
        GpuError::Refused(diagnostic) => (8, 0, diagnostic.render(&host.sources, false).trim_end().into()),
        error @ (GpuError::Validation(_) | GpuError::Stopped(_)) => (8, 0, error.to_string()),
    }
}

/// A zero-filled variable holds no handle, and one that was given a value of the wrong sizes holds an error.
pub fn native<T: 'static>(handle: &Object, what: impl std::fmt::Display) -> Result<&T, GpuError> {
    handle.as_native().ok_or_else(|| {
        let missing = || GpuError::InvalidResource(format!("the {what} was never created"));
        handle.as_native::<GpuError>().cloned().unwrap_or_else(missing)
    })
}

pub fn device(handle: &Object) -> Result<&Device, GpuError> {
    native(handle, "device")
}

pub fn buffer(handle: &Object) -> Result<&Buffer, GpuError> {
    native(handle, "buffer")
}

pub(super) fn writable<'a>(host: &Host, handle: &'a Object) -> Result<&'a Buffer, GpuError> {
    buffer(handle).and_then(|buffer| host.caller.borrow().permit_write(buffer).map(|()| buffer))
}

pub fn buffer_object(buffer: Buffer) -> Object {
    let length = buffer.len() as i32;
    Object::native(buffer, length)
}

fn open(host: &Host, backend: i32, request: &Request) -> Result<Device, GpuError> {
    let backend = BackendKind::ALL.into_iter().find(|&kind| kind as i32 == backend);
    let backend = backend.ok_or_else(|| {
        GpuError::BackendUnavailable(
            "dreamc has no such back end; `dreamc devices` lists those present".into(),
        )
    })?;
    let state = host.state::<State>();
    let device = Device::open(backend, request, &mut |notice| {
        if state.told.borrow_mut().insert(notice.clone()) {
            print_error(&format!("warning: {notice}"));
        }
    })?;
    super::profile::follow(host, &device);
    Ok(device)
}

fn read(buffer: &Buffer, offset: i32, count: i32) -> Result<Object, GpuError> {
    buffer.locate(offset.into(), count.into())?;
    let mut result = Ok(());
    let fill = |bytes: &mut [u8]| result = buffer.read(offset.into(), count as usize, bytes);
    let array = Object::array(&buffer.element().heap_layout(), count as usize, fill);
    result.and(
        array.ok_or_else(|| GpuError::OutOfMemory("the host has no room for the buffer's elements".into())),
    )
}

/// The library passes a negative `x` for a grid that is in a buffer.
fn grid(groups: [i32; 3], counts: &Object) -> Result<Grid, GpuError> {
    Ok(match groups {
        [..0, _, _] => Grid::Threads(native::<Buffer>(counts, "buffer of the grid")?.clone()),
        _ => Grid::Groups(groups.map(|count| count as u32)),
    })
}

fn launch(host: &Host, grid: Grid, shader: i32, arguments: &Object) -> Result<Work, GpuError> {
    if let Some(error) = arguments.as_native::<GpuError>() {
        return Err(error.clone());
    }
    let fields = arguments.layout().fields.iter().enumerate();
    let buffers = fields.filter(|(_, field)| field.place.item.is_counted());
    let declared = &host.module.shaders[shader as usize];
    let params = declared.params.iter().filter(|param| matches!(param.kind, ShaderParamKind::Buffer { .. }));
    Ok(Work::Launch(Launch {
        module: host.module.clone(),
        shader: shader as usize,
        grid,
        buffers: buffers
            .zip(params)
            .map(|((k, _), param)| {
                let handle = arguments.field_object(0, k);
                let passed = format_args!("passed as `{}` to `{}`", param.name, declared.name);
                if let Some(GpuError::InvalidResource(reason)) = handle.as_native() {
                    return Err(GpuError::InvalidResource(format!("{reason}, {passed}")));
                }
                native::<Buffer>(&handle, format_args!("buffer {passed}")).cloned()
            })
            .collect::<Result<_, _>>()?,
        values: arguments.bytes().into(),
    }))
}

pub(super) fn record(recording: &Object, work: Result<Work, GpuError>) {
    let Some(recording) = recording.as_native::<Recording>() else { return };
    let mut recording = recording.borrow_mut();
    match (&mut *recording, work) {
        (Ok(recorded), Ok(work)) => recorded.list.work_mut().push(work),
        (Ok(_), Err(error)) => *recording = Err(error),
        (Err(_), _) => {}
    }
}
