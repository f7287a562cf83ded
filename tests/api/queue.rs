//! Enqueued work, slices and grids from buffers.

use super::{assert_fails, open, shaders};
use crate::support::devices;
use dreamc::ErrorKind::InvalidResource;
use dreamc::{Commands, Grid, f16};

#[test]
fn threads_enqueue_work_on_slices_of_one_buffer() {
    for device in devices().iter().map(|name| open(name, false)) {
        let (all, counts) =
            (device.buffer_zeroed::<f32>(3 * 101).unwrap(), device.buffer_from(&[65]).unwrap());
        std::thread::scope(|scope| {
            for part in (0..3).map(|k| all.slice(101 * k, 100).unwrap()) {
                let count = || shaders::scale(Grid::threads(0), &part, [1.0]).threads_from(&counts);
                let (first, mut commands, device) = (count(), Commands::new(), &device);
                commands.dispatch(count()).dispatch(count());
                scope.spawn(move || {
                    part.write_at(99, &[1000.0]).unwrap();
                    device.start(first).unwrap();
                    (0..50).for_each(|_| device.enqueue(&commands).unwrap());
                });
            }
        });
        device.wait().unwrap();
        assert_eq!(all.read().unwrap(), [&[101.0; 99][..], &[1101.0, 0.0]].concat().repeat(3));
        assert_fails(all.slice(300, 4), InvalidResource, "do not fit");
    }
}

/// Larger than the pieces in which a GPU moves them.
#[test]
fn a_long_copy_within_a_buffer_may_split_words() {
    let len = (16 << 20) + 3;
    for device in devices().iter().filter(|name| **name != "webgpu").map(|name| open(name, false)) {
        let (all, marks) =
            (device.buffer_zeroed::<f16>(2 * len + 2).unwrap(), [1.0, 2.0, 3.0, 4.0, 5.0].map(f16::from_f32));
        [0, len - 5, 2 * len - 3].iter().for_each(|&at| all.write_at(at, &marks).unwrap());
        device.enqueue(Commands::new().copy(&all, 0..len, &all, len)).unwrap();
        assert_eq!(all.read_range(len - 5..len + 5).unwrap(), marks.repeat(2));
        assert_eq!(all.read_range(2 * len - 5..2 * len + 2).unwrap(), [&marks[..], &marks[3..]].concat());
    }
}

#[test]
fn an_applications_own_work_comes_after_all_that_was_enqueued() {
    for device in devices().iter().filter(|name| **name == "vulkan").map(|name| open(name, false)) {
        let (values, copy) =
            (device.buffer_from(&[3.0f32, 4.0]).unwrap(), device.buffer_zeroed::<f32>(2).unwrap());
        let double =
            || device.start(shaders::scale(Grid::threads(1), &values.slice(1, 1).unwrap(), [2.0])).unwrap();
        double();
        let ((gpu, queue), [from, to]) =
            (device.as_wgpu().unwrap(), [&values, &copy].map(|it| it.to_wgpu().unwrap()));
        double();
        let mut encoder = gpu.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&from, 0, &to, 0, 8);
        queue.submit([encoder.finish()]);
        assert_eq!(copy.read().unwrap(), [3.0, 19.0]);
        assert!(values.slice(1, 1).unwrap().to_wgpu().is_none());

        // Memory that was lent never goes to another buffer.
        drop(copy);
        assert_ne!(device.buffer_zeroed::<f32>(2).unwrap().to_wgpu().unwrap(), to);
    }
}
