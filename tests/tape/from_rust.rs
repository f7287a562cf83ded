//! What only the crate can do with a tape. The random chains use the rest of its interface.

use crate::support::{devices, gpu_devices};
use dreamc::{Commands, Device, DeviceOptions, ErrorKind, Grid, Program, f16};

const SHADERS: &str = "import system.gpu;

@differentiable
@compute(4)
fun square(u: GpuBuffer<float>): void {
    u[global_id().x] *= u[global_id().x];
}

@differentiable
@compute(4)
fun widen(@readonly halves: GpuBuffer<float16>, out: GpuBuffer<float>): void {
    out[global_id().x] = 3.0 * (float)halves[global_id().x];
}";

fn open(name: &str) -> (Device, Program) {
    let device = Device::open(&DeviceOptions::default().device(name)).unwrap();
    (device, Program::from_source("shaders.dream", SHADERS).unwrap())
}

#[test]
fn a_tape_follows_every_thread() {
    for (device, program) in devices().iter().map(|name| open(name)) {
        let (u, tape) = (device.buffer_from(&[1.0f32; 256]).unwrap(), device.tape().unwrap());
        let d_u = tape.watch(&u).unwrap();
        std::thread::scope(|scope| {
            for part in 0..4 {
                let slice = u.slice(64 * part, 64).unwrap();
                let call = program.shader("square").unwrap().call(Grid::threads(64)).buffer(&slice);
                let device = &device;
                scope.spawn(move || (0..10 + part).for_each(|_| device.start(call.clone()).unwrap()));
            }
        });
        assert_eq!(device.tape().unwrap_err().kind(), ErrorKind::Validation);
        tape.backward(&u).unwrap();
        assert_eq!(
            Vec::from_iter(d_u.read().unwrap().into_iter().step_by(64)),
            [1024.0, 2048.0, 4096.0, 8192.0]
        );
    }
}

#[test]
fn halves_have_gradients_of_floats() {
    let (device, program) = open("cpu");
    let (halves, out) = (device.buffer_from(&[f16::ONE]).unwrap(), device.buffer_from(&[0.0f32]).unwrap());
    let (tape, gradients) = (device.tape().unwrap(), device.buffer_from(&[10.0f32]).unwrap());
    assert_eq!(tape.watch(&halves).unwrap_err().kind(), ErrorKind::InvalidResource);
    tape.watch_into(&halves, &gradients).unwrap();
    device.run(program.shader("widen").unwrap().call(Grid::threads(1)).buffer(&halves).buffer(&out)).unwrap();
    tape.backward(&out).unwrap();
    assert_eq!(gradients.read().unwrap(), [13.0]);
}

#[test]
fn an_applications_buffer_is_the_same_each_time_that_it_is_imported() {
    for (device, program) in gpu_devices().iter().filter(|&&name| name != "cuda").map(|name| open(name)) {
        let shared = device.buffer_from(&[3.0f32]).unwrap().to_wgpu().unwrap();
        let (u, tape) = (|| device.import::<f32>(&shared, 1).unwrap(), device.tape().unwrap());
        let square = || program.shader("square").unwrap().call(Grid::threads(1)).buffer(&u());
        let d_u = tape.watch(&u()).unwrap();
        (0..2).for_each(|_| device.run(square()).unwrap());

        let mut encoder = device.as_wgpu().unwrap().0.create_command_encoder(&Default::default());
        let refusal = device.record(&mut encoder, Commands::new().dispatch(square())).unwrap_err();
        assert!(refusal.to_string().contains("a tape cannot follow"), "{refusal}");
        tape.backward(&u()).unwrap();
        assert_eq!(d_u.read().unwrap(), [108.0]);
    }
}
