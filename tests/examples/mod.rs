//! Each example reaches its loss on every device.

mod fitting;
mod simulations;
mod splatting;

use crate::support::{Scratch, repository};

#[test]
fn a_bad_count_is_named() {
    let photo = repository("examples/data/astronaut.png");
    let photo = photo.to_str().unwrap();
    for (name, arguments) in [
        ("pendulum", &["-1"][..]),
        ("gaussian_splatting", &["1", "0"]),
        ("inverse_rendering", &["x"]),
        ("lstm", &["0"]),
        ("smoke", &["0"]),
        ("soft_body", &["1", "x"]),
        ("splats", &[photo, "1.5"]),
        ("neural_texture", &[photo, "x"]),
    ] {
        let source = repository(&format!("examples/{name}.dream"));
        let command = ["run", source.to_str().unwrap(), "--device", "cpu", "--"];
        let output = Scratch::empty().dreamc(&[&command, arguments].concat());
        let expected = format!("must be a whole number from 1 up, not `{}`", arguments.last().unwrap());
        assert!(output.status == 1 && output.stderr.contains(&expected), "{name}: {output:?}");
    }
}

/// A finished run, in a folder of its own.
pub struct Example {
    pub folder: Scratch,
    pub printed: String,
    device: String,
}

impl Example {
    #[track_caller]
    pub fn run(name: &str, device: &str, arguments: &[&str]) -> Self {
        Self::run_in(Scratch::empty(), name, device, arguments)
    }

    #[track_caller]
    pub fn run_in(folder: Scratch, name: &str, device: &str, arguments: &[&str]) -> Self {
        let source = repository(&format!("examples/{name}.dream"));
        let command = ["run", source.to_str().unwrap(), "--device", device, "--"];
        let printed = folder.dreamc(&[&command, arguments].concat()).success();
        Self { folder, printed, device: device.into() }
    }

    /// The number after the last `label` that was printed.
    #[track_caller]
    pub fn figure(&self, label: &str) -> f64 {
        let word = self.printed.rsplit_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
        let figure = word.and_then(|word| word.trim_end_matches([',', '%']).parse().ok());
        figure.unwrap_or_else(|| panic!("no number after `{label}` in:\n{}", self.printed))
    }

    #[track_caller]
    pub fn assert_figure(&self, label: &str, expected: impl std::ops::RangeBounds<f64>) {
        let (figure, Self { printed, device, .. }) = (self.figure(label), self);
        assert!(expected.contains(&figure), "on {device}, `{label}` is {figure} in:\n{printed}");
    }

    /// The width and height of a PNG file that it wrote.
    #[track_caller]
    pub fn picture_size(&self, name: &str) -> [u32; 2] {
        let bytes = std::fs::read(self.folder.path(name)).expect("the picture was written");
        [16, 20].map(|start| u32::from_be_bytes(bytes[start..start + 4].try_into().unwrap()))
    }
}
