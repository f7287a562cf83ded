//! The example of 3D Gaussian splatting.

use super::Example;
use crate::support::devices;

#[test]
fn gaussians_learn_a_view_that_they_never_saw_and_are_saved_for_viewers() {
    let numbered = |prefix: &'static str, count| (0..count).map(move |k| format!("{prefix}_{k}"));
    let names = (["x", "y", "z", "nx", "ny", "nz"].map(String::from).into_iter())
        .chain(numbered("f_dc", 3).chain(numbered("f_rest", 45)))
        .chain(["opacity".into()])
        .chain(numbered("scale", 3).chain(numbered("rot", 4)));
    let properties = String::from_iter(names.map(|name| format!("property float {name}\n")));
    for &device in devices().iter().filter(|&&device| device != "webgpu") {
        // The side is no multiple of a tile's. A software driver has time to densify only once, which mostly prunes.
        let (steps, least, counts) =
            if device == "cpu" { ("120", 23.0, 201..1000) } else { ("30", 17.0, 1..200) };
        let example = Example::run("gaussian_splatting", device, &[steps, "20"]);
        example.assert_figure("at first the PSNR is ", ..14.0);
        example.assert_figure("in the end it is ", least..);
        assert_eq!(example.picture_size("gaussian_splatting.png"), [40, 20]);

        let count = example.figure("with ") as usize;
        assert!(counts.contains(&count), "on {device}, 200 Gaussians became {count}");
        let header =
            format!("ply\nformat binary_little_endian 1.0\nelement vertex {count}\n{properties}end_header\n");
        let file = std::fs::read(example.folder.path("gaussian_splatting.ply")).unwrap();
        assert_eq!(file.strip_prefix(header.as_bytes()).map(<[u8]>::len), Some(count * 62 * 4));
    }
}
