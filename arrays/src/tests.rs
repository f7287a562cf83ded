//! Values are compared with closed forms, and derivatives with differences of those values in `double`.

use crate::{Array, Error, Kind, Library, Operation, Role, Threads, Value};
use dreamc_driver::{Input, NoImports};
use dreamc_ir::{Scalar, Shape};
use dreamc_runtime::device::{BackendKind, Device, Request};
use std::sync::{Arc, LazyLock};

const PROGRAM: &str = "
import system;
import system.gpu;

public struct Body(at: GpuVec3, masses: [double; 2], id: int);

/// The first line.
///
/// The third.
@differentiable
public fun mixed(x: double, ys: [double; 2], gain: double = 2): (double, [double; 2]) {
    return (gain * x * x * ys[0], [x * ys[1], ys[0] * ys[1] * ys[1]]);
}

@differentiable
public fun turned(m: GpuMat2, v: GpuVec2): (GpuVec2, GpuMat2) { return (m * v, m); }

@differentiable
public fun looked_up(bodies: GpuBuffer<Body>, tables: [GpuBuffer<double>; 2], k: int, x: double): double {
    return bodies[k].masses[bodies[k].id] * x * x * tables[k % 2][k] * (double)GpuDiff.detach(bodies[k].at.z);
}

@differentiable
public fun network(@coop_shape(2, 3) layer: GpuMlpWeights<float>, @coop_shape(2) x: GpuCoopVec<float>): GpuCoopVec<float> {
    return layer.apply(x).tanh();
}

@differentiable
@compute(4)
public fun relax(u: GpuBuffer<double>, bodies: GpuBuffer<Body>, next: GpuBuffer<double>, rate: double, steps: int): void {
    let (i, near) = (global_id().x, workgroup_array<double>(4));
    near[local_index()] = u[i] * u[i];
    workgroup_barrier();
    next[i] = near[3 - local_index()] * rate * bodies[i].masses[1];
    for (let _ in 0..steps) { u[i] = 0.5d * u[i] * (u[i] + rate); }
}

@differentiable
public fun twice(f: fun(double): double, x: double): double { return f(f(x)); }
@differentiable
public fun scaled_twice(a: double, x: double): double { return twice((t) => a * t * t, x); }
@compute(1)
public fun tabulate(f: fun(int): float, out: GpuBuffer<float>): void { out[0] = f(0); }

public fun generic<T>(x: T): T { return x; }
public fun greets(x: float): float { return (float)$\"{x}\".length; }
";

static LIBRARY: LazyLock<Arc<Library>> = LazyLock::new(|| {
    let root = Input { name: "main.dream".into(), identity: "main.dream".into(), bytes: PROGRAM.into() };
    Library::compile(root, &NoImports).unwrap_or_else(|error| panic!("{error}"))
});

fn operation(name: &str) -> Result<Arc<Operation>, Error> {
    Ok(LIBRARY.entry(LIBRARY.public.iter().position(|it| it.name == name).unwrap())?.operation)
}

/// A shape, and its numbers in order.
type Tensor = (Vec<usize>, Vec<f64>);

fn tensor(shape: &[usize], numbers: &[f64]) -> Tensor {
    (shape.into(), numbers.into())
}

fn wave(shape: &[usize], phase: f64) -> Tensor {
    (shape.into(), (0..shape.iter().product()).map(|k: usize| (1.3 * k as f64 + phase).sin()).collect())
}

fn run(operation: &Operation, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        let request =
            Request { device: Some("cpu"), require_gpu: false, checked: false, exact: false, shaders: &[] };
        Device::open(BackendKind::Auto, &request, &mut |_| {}).unwrap()
    });
    let upload = |scalar: Scalar, (shape, numbers): &Tensor| {
        let bytes = numbers.iter().flat_map(|&x| match scalar {
            Scalar::F64 => x.to_le_bytes().to_vec(),
            Scalar::F32 => (x as f32).to_le_bytes().to_vec(),
            _ => (x as i32).to_le_bytes().to_vec(),
        });
        let buffer = DEVICE.allocate(&Shape::Scalar(scalar), numbers.len()).unwrap();
        buffer.write_raw(0, numbers.len(), &bytes.collect::<Vec<_>>()).unwrap();
        let strides = Vec::from_iter((1..=shape.len()).map(|axis| shape[axis..].iter().product::<usize>()));
        (buffer, shape.clone(), strides)
    };
    let held =
        Vec::from_iter(operation.inputs.iter().zip(inputs).map(|(port, tensor)| upload(port.scalar, tensor)));
    let shapes = operation.output_shapes(&Vec::from_iter(inputs.iter().map(|input| &input.0[..])))?;
    let made = Vec::from_iter(operation.outputs.iter().zip(shapes).map(|(port, shape)| match port.kind {
        Kind::InPlace(input) => held[input].clone(),
        _ => upload(port.scalar, &wave(&shape, 0.5)),
    }));
    let [given, wanted] = [&held, &made].map(|all| {
        Vec::from_iter(all.iter().map(|(memory, shape, strides)| Array { memory, shape, strides }))
    });
    let threads = operation.workgroup_size().map(|_| Threads::AtLeast([8, 1, 1]));
    operation.run(&DEVICE, &Vec::from_iter(given.into_iter().map(Value::Array)), &wanted, threads)?;
    let download = |(buffer, shape, _): &(dreamc_runtime::device::Buffer, Vec<usize>, _)| {
        let mut bytes = vec![0; (buffer.bytes().end - buffer.bytes().start) as usize];
        buffer.read_raw(0, buffer.len(), &mut bytes).unwrap();
        let numbers = match buffer.element() {
            Shape::Scalar(Scalar::F64) => {
                bytes.as_chunks().0.iter().map(|&it| f64::from_le_bytes(it)).collect()
            }
            _ => bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it).into()).collect(),
        };
        (shape.clone(), numbers)
    };
    Ok(made.iter().map(download).collect())
}

fn dot(first: &Tensor, second: &Tensor) -> f64 {
    first.1.iter().zip(&second.1).map(|(x, y)| x * y).sum()
}

/// Compares both modes with differences along all `varied` inputs at once. Gives the forward derivative, with its inputs.
#[track_caller]
fn check(
    operation: &Operation,
    inputs: &[Tensor],
    varied: &[bool],
    step: f64,
) -> (Arc<Operation>, Vec<Tensor>) {
    let direction = |k: usize| {
        let (shape, numbers) = wave(&inputs[k].0, k as f64 + 1.0);
        (shape, numbers.into_iter().map(|x| if varied[k] { x } else { 0.0 }).collect())
    };
    let values = run(operation, inputs).unwrap();
    let seed = |k: usize| wave(&values[k].0, 0.3 - k as f64);
    let loss = |step: f64| -> f64 {
        let mut moved = inputs.to_vec();
        (0..moved.len()).for_each(|k| {
            moved[k].1.iter_mut().zip(direction(k).1).for_each(|(x, along): (_, f64)| *x += step * along)
        });
        run(operation, &moved).unwrap().iter().enumerate().map(|(k, output)| dot(output, &seed(k))).sum()
    };
    let expected = (loss(step) - loss(-step)) / (2.0 * step);
    assert!(expected.abs() > 1e-3, "{expected}");

    let [_, forward] = [operation.backward(varied, &vec![true; values.len()]), operation.forward(varied)]
        .map(|derived| {
            let derived = derived.unwrap();
            let given = Vec::from_iter(derived.inputs.iter().enumerate().map(|(k, port)| match port.role {
                Role::TangentOfInput(input) => direction(input),
                Role::SeedOfOutput(output) => seed(output),
                _ => inputs[k].clone(),
            }));
            let terms = derived.outputs.iter().zip(run(&derived, &given).unwrap()).map(|(port, found)| {
                match port.role {
                    Role::TangentOfOutput(output) => dot(&found, &seed(output)),
                    Role::GradientOfInput(input) => dot(&found, &direction(input)),
                    _ => 0.0,
                }
            });
            let found: f64 = terms.sum();
            assert!(
                (found - expected).abs() < 10.0 * step * expected.abs(),
                "{found} for {expected} in {:?}",
                derived.outputs
            );
            (derived, given)
        });
    forward
}

#[track_caller]
fn check_two_orders(name: &str, inputs: &[Tensor], varied: &[bool], step: f64) {
    let (forward, given) = check(&operation(name).unwrap(), inputs, varied, step);
    let again = forward.inputs.iter().enumerate().map(|(k, port)| match port.role {
        Role::TangentOfInput(input) => varied[input],
        _ => varied[k],
    });
    check(&forward, &given, &again.collect::<Vec<_>>(), step);
}

#[test]
fn arguments_broadcast() {
    let inputs = [
        tensor(&[2, 1], &[1.0, 2.0]),
        tensor(&[3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        tensor(&[], &[10.0]),
    ];
    let outputs = run(&operation("mixed").unwrap(), &inputs).unwrap();
    assert_eq!(outputs[0], tensor(&[2, 3], &[10.0, 30.0, 50.0, 40.0, 120.0, 200.0]));
    assert_eq!(outputs[1].1, [2.0, 4.0, 4.0, 48.0, 6.0, 180.0, 4.0, 4.0, 8.0, 48.0, 12.0, 180.0]);
    check_two_orders("mixed", &inputs, &[true; 3], 1e-6);
    check_two_orders("mixed", &inputs, &[false, true, false], 1e-6);
}

#[test]
fn an_empty_batch_has_gradients_of_zero() {
    let backward = operation("mixed").unwrap().backward(&[false, false, true], &[true, false]).unwrap();
    let outputs =
        run(&backward, &[wave(&[0], 0.0), wave(&[2], 0.0), wave(&[], 1.0), wave(&[0], 0.0)]).unwrap();
    assert_eq!(outputs, [tensor(&[], &[0.0])]);
}

#[test]
fn a_matrix_is_rows_of_columns() {
    let inputs = [tensor(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), tensor(&[2], &[1.0, 10.0])];
    assert_eq!(
        run(&operation("turned").unwrap(), &inputs).unwrap(),
        [tensor(&[2], &[21.0, 43.0]), inputs[0].clone()]
    );
}

#[test]
fn a_buffer_of_structs_is_an_array_for_each_field() {
    let bodies = [
        tensor(&[2, 3], &[0.0, 0.0, 2.0, 0.0, 0.0, 3.0]),
        tensor(&[2, 2], &[5.0, 6.0, 7.0, 8.0]),
        tensor(&[2], &[1.0, 0.0]),
    ];
    let others = [
        tensor(&[2], &[0.5, 9.0]),
        tensor(&[2], &[9.0, 0.25]),
        tensor(&[3], &[0.0, 1.0, 1.0]),
        tensor(&[3], &[1.0, 2.0, 1.0]),
    ];
    let inputs = [&bodies[..], &others].concat();
    assert_eq!(run(&operation("looked_up").unwrap(), &inputs).unwrap(), [tensor(&[3], &[6.0, 21.0, 5.25])]);
    check_two_orders("looked_up", &inputs, &[false, true, false, true, true, false, true], 1e-6);
}

#[test]
fn a_layer_is_weights_and_biases() {
    let inputs = [
        tensor(&[3, 2], &[0.5, 0.25, -1.0, 0.0, 0.1, 0.2]),
        tensor(&[3], &[0.0, 0.5, -0.25]),
        tensor(&[1, 2], &[1.0, 2.0]),
    ];
    let outputs = run(&operation("network").unwrap(), &inputs).unwrap();
    outputs[0]
        .1
        .iter()
        .zip([1.0, -0.5, 0.25])
        .for_each(|(found, sum)| assert!((found - f64::tanh(sum)).abs() < 1e-6));
    check_two_orders(
        "network",
        &[inputs[0].clone(), inputs[1].clone(), wave(&[5, 2], 0.0)],
        &[true; 3],
        3e-3,
    );
}

#[test]
fn a_shader_writes_in_place() {
    let bodies = [wave(&[8, 3], 1.0), wave(&[8, 2], 2.0), tensor(&[8], &[0.0; 8])];
    let inputs =
        [&[wave(&[8], 0.2)][..], &bodies, &[wave(&[8], 3.0), tensor(&[1], &[0.7]), tensor(&[], &[20.0])]]
            .concat();
    let relax = operation("relax").unwrap();
    assert_eq!(
        Vec::from_iter(relax.outputs.iter().map(|port| port.kind)),
        [Kind::InPlace(0), Kind::InPlace(4)]
    );
    let next = &run(&relax, &inputs).unwrap()[1].1;
    assert!((next[1] - inputs[0].1[2].powi(2) * 0.7 * inputs[2].1[3]).abs() < 1e-12);
    let varied = [true, false, true, false, true, true, false];
    check_two_orders("relax", &inputs, &varied, 1e-6);
    assert!(relax.backward(&varied, &[true; 2]).unwrap().reads().unwrap()[0]);
}

#[test]
fn a_function_that_takes_a_function_serves_its_callers() {
    let inputs = [tensor(&[], &[0.5]), tensor(&[2], &[1.0, 2.0])];
    assert_eq!(run(&operation("scaled_twice").unwrap(), &inputs).unwrap()[0].1, [0.125, 2.0]);
    check_two_orders("scaled_twice", &inputs, &[true, true], 1e-6);
    for name in ["twice", "tabulate"] {
        assert!(operation(name).is_err_and(|error| error.to_string().contains("`f` is a function")));
    }
}

#[test]
fn mistakes_name_their_cause() {
    let message = |outcome: Result<Vec<Tensor>, Error>| outcome.unwrap_err().to_string();
    let mixed = operation("mixed").unwrap();
    assert_eq!(
        message(run(&mixed, &[wave(&[2], 0.0), wave(&[3], 0.0), wave(&[], 0.0)])),
        "`ys` must have the shape (..., 2), but has the shape (3,)"
    );
    assert!(
        message(run(&mixed, &[wave(&[2], 0.0), wave(&[3, 2], 0.0), wave(&[], 0.0)]))
            .contains("of `ys`, (3,), do not broadcast")
    );
    assert!(operation("generic").is_err_and(|error| error.to_string().contains("it is generic")));
    assert!(message(run(&operation("greets").unwrap(), &[wave(&[1], 0.0)])).contains("main.dream:"));
}

#[test]
fn exports_have_their_text() {
    let mixed = &LIBRARY.public[0];
    assert_eq!(mixed.documentation, "The first line.\n\nThe third.");
    assert_eq!(
        mixed.heading,
        "@differentiable\npublic fun mixed(x: double, ys: [double; 2], gain: double = 2): (double, [double; 2])"
    );
    assert_eq!(mixed.signature.as_ref().unwrap().parameters[2].default.as_deref(), Some("2"));
}
