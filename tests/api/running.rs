//! Typed calls on a device of the crate's own.

use super::shaders::{self, Body, Mark, Option_int, Trail};
use super::{assert_fails, open};
use crate::support::{devices, gpu_devices};
use dreamc::ErrorKind::{DeviceLost, InvalidResource, Validation, WrongDevice};
use dreamc::{Commands, Grid, Program, Vector};

fn body(mass: f32) -> Body {
    let trail =
        Trail { at: [Vector([1.0, 2.0, 3.0]), Vector([10.0, 20.0, mass])], seen: [false, false, true] };
    Body { mass, alive: true, trail, self_: shaders::int_float { item0: 7, item1: 0.0 } }
}

#[test]
fn structs_cross_in_buffers_and_as_arguments() {
    for device in devices().iter().map(|name| open(name, false)) {
        let bodies = device.buffer_from(&[body(1.5), body(2.5)]).unwrap();
        let corners = [Vector([0.0, 0.0]), Vector([8.0, 9.0])];
        device.run(shaders::move_(Grid::threads(2), &bodies, body(30.0), 1, corners)).unwrap();
        let mut expected = body(5.0);
        (expected.alive, expected.trail.seen[1], expected.trail.at[1]) =
            (false, true, Vector([11.0, 22.0, 33.0]));
        (expected.self_.item0, expected.self_.item1) = (8, 8.0);
        assert_eq!(bodies.read_range(1..2).unwrap(), [expected], "on {device}");
    }
}

#[test]
fn unions_cross_as_enums() {
    let path = |mass, count| Mark::Path { trail: body(mass).trail, fn_: count };
    for device in devices().iter().map(|name| open(name, false)) {
        let marks = [Mark::Blank, Mark::Pair(1.5, true), path(4.0, Option_int::Some { value: 3 })];
        let (marks, blank) = (device.buffer_from(&marks).unwrap(), path(9.0, Option_int::None));
        device.run(shaders::remark(Grid::threads(3), &marks, blank)).unwrap();
        assert_eq!(
            marks.read().unwrap(),
            [blank, Mark::Pair(3.0, false), Mark::Pair(7.0, true)],
            "on {device}"
        );
        assert_fails(
            device.tape().unwrap().watch(&marks),
            InvalidResource,
            "the union `Mark` cannot be watched",
        );
    }
}

#[test]
fn a_layer_learns_from_several_threads_at_once() {
    for device in devices().iter().map(|name| open(name, false)) {
        let layer = device.layer::<f32>(&[1.0, 10.0], &[100.0]).unwrap();
        let [weights, biases, out] = [2, 1, 1].map(|len| device.buffer_zeroed::<f32>(len).unwrap());
        let learn = shaders::learn(Grid::threads(1), &layer, &weights, &biases, &out);
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(|| device.run(learn.clone()).unwrap()))
        });
        assert_eq!(
            [weights.read().unwrap(), biases.read().unwrap(), out.read().unwrap()].concat(),
            [12.0, 20.0, 4.0, 153.0]
        );

        let mut commands = Commands::new();
        commands.update_layer(&layer, &weights, &biases).clear(&weights).dispatch(learn).copy(
            &out,
            0..1,
            &weights,
            1,
        );
        device.submit(&commands).unwrap();
        assert_eq!(weights.read().unwrap(), [3.0, 140.0]);
    }
}

#[test]
fn a_wrong_argument_names_its_parameter() {
    let device = open("cpu", false);
    let (floats, ints) = (device.buffer_from(&[1.0f32]).unwrap(), device.buffer_from(&[1i32]).unwrap());
    let (narrow, fitting) =
        (device.layer::<f32>(&[1.0], &[0.0]).unwrap(), device.layer::<f32>(&[1.0; 2], &[0.0]).unwrap());
    let scale = || shaders::PROGRAM.shader("scale").unwrap().call(Grid::threads(1));
    let learn = |layer| shaders::learn(Grid::threads(1), layer, &floats, &floats, &floats);
    for (call, cause) in [
        (scale().buffer(&floats), "`by` of `scale` has no argument"),
        (scale().value(&1.0f32), "`values` of `scale` takes a buffer"),
        (scale().layer(&narrow), "`values` of `scale` takes a buffer"),
        (scale().buffer(&floats).buffer(&floats), "`by` of `scale` takes a value"),
        (scale().buffer(&floats).value(&[1.0f64]), "takes another type than `[f64; 1]`"),
        (scale().buffer(&floats).value(&[1.0f32]).value(&0), "takes only 2 arguments"),
        (scale().buffer(&ints).value(&[1.0f32]), "holds elements of another type"),
        (learn(&narrow), "takes an MLP layer from 2 to 1 values"),
        (learn(&fitting), "`slopes.weights` of `learn` takes 2 elements, not 1"),
    ] {
        assert_fails(device.run(call), InvalidResource, cause);
    }
    assert_fails(floats.write(&[]), InvalidResource, "cannot write 0 elements over a buffer of 1");
    assert_fails(floats.read_range(0..usize::MAX), InvalidResource, "do not fit");
    assert_fails(device.layer::<f32>(&[1.0; 3], &[0.0; 2]), InvalidResource, "takes 2 weights");
    assert_fails(
        device.run(shaders::scale(Grid::threads(usize::MAX), &floats, [1.0])),
        Validation,
        "more threads",
    );
    assert_fails(
        open("cpu", false).run(shaders::scale(Grid::threads(1), &floats, [1.0])),
        WrongDevice,
        "another device",
    );
    floats.clone().destroy();
    assert_fails(floats.read(), InvalidResource, "destroyed");
}

/// Only a buffer of vectors will do, which cannot end in part of one.
#[test]
fn cooperative_vectors_are_passed_whole() {
    dreamc::element! {
        struct Row { cells: [f32; 3] }
    }
    let source = "import system.gpu;
        @compute(1) fun last(@readonly @coop_shape(3) rows: GpuBuffer<GpuCoopVec<float>>, out: GpuBuffer<float>) {
            out[0] = rows[rows.length - 1].sum();
        }";
    let (device, shader) =
        (open("cpu", false), Program::from_source("last.dream", source).unwrap().shader("last").unwrap());
    let (call, out) = (|| shader.call(Grid::threads(1)), device.buffer_zeroed::<f32>(1).unwrap());
    let rows = device.buffer_from(&[Row { cells: [1.0; 3] }, Row { cells: [2.0; 3] }]).unwrap();
    device.run(call().buffer(&rows).buffer(&out)).unwrap();
    assert_eq!(out.read().unwrap(), [6.0]);
    let flat = device.buffer_from(&[1.0f32; 8]).unwrap();
    assert_fails(device.run(call().buffer(&flat).buffer(&out)), InvalidResource, "`rows`");
}

#[test]
fn matrices_cross_as_structs_of_columns() {
    dreamc::element! {
        struct Tall {
            c0: Vector<dreamc::f16, 3>,
            c1: Vector<dreamc::f16, 3>,
        }
    }
    let source = "import system.gpu;
        @compute(1) fun apply(@readonly m: GpuBuffer<GpuHMat3x2>, v: GpuBuffer<GpuDVec3>) {
            v[1] = (GpuDMat3x2)m[0] * v[1].zx;
        }";
    let (device, shader) =
        (open("cpu", false), Program::from_source("apply.dream", source).unwrap().shader("apply").unwrap());
    let [c0, c1] = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]].map(|column| Vector(column.map(dreamc::f16::from_f32)));
    let matrix = device.buffer_from(&[Tall { c0, c1 }]).unwrap();
    let points = device.buffer_from(&[Vector([1.0f64, 0.0, 10.0]); 2]).unwrap();
    device.run(shader.call(Grid::threads(1)).buffer(&matrix).buffer(&points)).unwrap();
    assert_eq!(points.read().unwrap()[1], Vector([14.0, 25.0, 36.0]));
}

#[test]
fn exact_mode_shows_the_line_that_it_refuses() {
    let source =
        "import system.gpu;\n@compute(1) fun swap(n: GpuBuffer<int>) { GpuAtomic.exchange(n, 0, 1); }";
    let (device, shader) =
        (open("cpu", true), Program::from_source("swap.dream", source).unwrap().shader("swap").unwrap());
    let call = shader.call(Grid::threads(1)).buffer(&device.buffer_zeroed::<i32>(1).unwrap());
    assert_fails(device.run(call), Validation, "swap.dream:2:");
}

#[test]
fn a_lost_device_stays_lost() {
    // Only wgpu can lose a device on request.
    for device in gpu_devices().iter().filter(|name| **name != "cuda").map(|name| open(name, false)) {
        let values = device.buffer_from(&[1.0f32]).unwrap();
        device.run(shaders::scale(Grid::threads(1), &values, [2.0])).unwrap();
        device.as_wgpu().unwrap().0.destroy();
        assert_fails(device.run(shaders::scale(Grid::threads(1), &values, [2.0])), DeviceLost, "lost");
        assert_fails(values.read(), DeviceLost, "lost");
        assert_fails(device.buffer_zeroed::<f32>(1), DeviceLost, "lost");
        assert_fails(device.check(), DeviceLost, "lost");
    }
}
