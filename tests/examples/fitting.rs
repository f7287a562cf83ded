//! The examples that fit parameters to data, and the one that PyTorch fitted.

use super::Example;
use crate::support::{Scratch, devices, repository};

#[track_caller]
fn assert_wave(example: &Example, truth: [f64; 5], share: f64) {
    for (label, value) in ["height ", "decay ", "pace ", "phase ", "level "].into_iter().zip(truth) {
        example.assert_figure(label, value * (1.0 - share)..value * (1.0 + share));
    }
}

#[test]
fn the_fitter_finds_the_wave_under_the_noise() {
    for device in devices() {
        let example = Example::run("fit", device, &[]);
        assert_wave(&example, [2.0, 0.6, 3.0, 0.5, 0.25], 0.03);
        // The noise is even over a range of 0.4, so its deviation is 0.115.
        example.assert_figure("root mean square miss ", 0.105..0.12);
        assert_eq!(example.picture_size("fit.png"), [720, 440]);
    }
}

#[test]
fn the_fitter_takes_a_spreadsheets_file_in_any_units() {
    let row = |step: i32| {
        let t = f64::from(step) * 5.0;
        let volts = 0.003 * (-0.002 * t).exp() * (0.1 * t + 1.0).cos() + 12.0;
        format!("ok;{volts:.7};{}\r\n", 1.7e9 + t).replace('.', ",")
    };
    let folder = Scratch::empty();
    folder.write(
        "log.csv",
        format!("\u{feff}Bench 2\r\n\r\nState;Volts;Time\r\n{}", String::from_iter((0..200).map(row))),
    );
    let example = Example::run_in(folder, "fit", "cpu", &["log.csv", "time", "volts"]);
    assert_wave(&example, [0.003, 0.002, 0.1, 1.0, 12.0], 0.002);

    let fit = repository("examples/fit.dream");
    for (table, complaint) in
        [("x,y\n1,2\n2,nan\n", "sample 2 of `y` is nan"), ("x,y\n", "`x` needs at least two")]
    {
        example.folder.write("bad.csv", table);
        let said = example.folder.dreamc(&["run", fit.to_str().unwrap(), "--", "bad.csv"]).failure();
        assert!(said.contains(complaint), "{said}");
    }
}

#[test]
fn the_fitter_fails_where_it_misses_and_only_there() {
    // The samples are out of order, and the noise is even from -0.5 to 0.5.
    let fit = |curve: fn(f64) -> f64, noise: f64| {
        let row = |i: u32| {
            let x = f64::from(i * 77 % 500) / 50.0;
            format!("{x:?},{:?}\n", curve(x) + noise * ((f64::from(i).sin() * 43758.5).rem_euclid(1.0) - 0.5))
        };
        let (folder, source) = (Scratch::empty(), repository("examples/fit.dream"));
        folder.write("wave.csv", format!("x,y\n{}", String::from_iter((0..500).map(row))));
        folder.dreamc(&["run", source.to_str().unwrap(), "--device", "cpu", "--", "wave.csv"])
    };
    assert!(fit(|x| (-0.2 * x).exp() * (3.0 * x).cos(), 2.0).success().contains("fitted"));
    assert!(fit(|x| (50.0 * x).cos(), 0.0).success().contains("fitted"));
    for output in [
        fit(|x| (120.0 * x).cos(), 0.0),
        fit(|x| (2.0 * x).cos() + 0.5 * (7.0 * x).cos(), 0.2),
        fit(|_| 0.0, 1.0),
    ] {
        assert!(!output.stdout.contains("fitted"), "{output:?}");
        assert!(output.failure().contains("the fit missed"));
    }
}

#[test]
fn a_pendulum_that_has_not_learned_is_a_failure() {
    let source = repository("examples/pendulum.dream");
    let said =
        Scratch::empty().dreamc(&["run", source.to_str().unwrap(), "--device", "cpu", "--", "1"]).failure();
    assert!(said.contains("has not learned to stand"), "{said}");
}

#[test]
fn splats_fit_a_picture() {
    // It prints the PSNR of a coarser picture that has as many numbers as the 45 splats.
    let shrink = r#"
        import system.image;
        async fun main(): Result<Unit, string> {
            let small = Png.read(System.args[0]).await?.resized(32, 28);
            Png.write("small.png", small).await?;
            System.print(small.resized(12, 10).resized(32, 28).psnr(small));
        }"#;
    for device in devices() {
        let (folder, photo) = (Scratch::with_main(shrink), repository("examples/data/astronaut.png"));
        let coarse = folder.dreamc(&["run", "main.dream", "--", photo.to_str().unwrap()]).success();
        let example = Example::run_in(folder, "splats", device, &["small.png"]);
        example.assert_figure("PSNR of", coarse.parse::<f64>().unwrap() + 2.0..);
        assert_eq!(example.picture_size("splats.png"), [64, 28]);
    }
}

#[test]
fn inverse_rendering_recovers_the_figure() {
    for device in devices() {
        let example = Example::run("inverse_rendering", device, &["250"]);
        example.assert_figure("rose from", ..16.0);
        // Most runs pass 35 dB. One that finds all but the beak reaches 29.
        example.assert_figure(" to ", 27.0..);
    }
}

#[test]
fn the_pendulum_learns_to_stand() {
    for device in devices() {
        let example = Example::run("pendulum", device, &[]);
        example.assert_figure("round 0: cost", 1.4..);
        example.assert_figure("cost", ..0.8);
        example.assert_figure("within", ..2.0);
    }
}

#[test]
fn pytorchs_network_gives_pytorchs_results() {
    for device in devices() {
        let example = Example::run("from_pytorch", device, &[]);
        // `from_pytorch.py` printed 0.014109.
        example.assert_figure("loss", 0.014_107..0.014_111);
        example.assert_figure("difference from PyTorch", ..1e-6);
        // After their headers, of which only PyTorch's has metadata, the files are the same.
        let files = [
            repository("examples/data/spirals.safetensors"),
            example.folder.path("spirals_from_dream.safetensors"),
        ];
        let [theirs, ours] = files.map(|path| std::fs::read(path).unwrap());
        let values = 4 * (3 * 32 + 33 * 32 + 33 * 3);
        assert!(theirs[theirs.len() - values..] == ours[ours.len() - values..]);
    }
}
