//! The examples that show the library's larger parts. Only the CPU device takes all of their steps, since a
//! software driver is slow.

use crate::examples::Example;
use crate::support::{Scratch, gpu_devices, repository};

/// Writes the photograph as `small.png`, or compares it with what was learnt.
const PICTURES: &str = r#"
import system.image;

async fun main(): Result<Unit, string> {
    let photograph = Png.read(System.args[0]).await?;
    if System.args.length == 1 {
        Png.write("small.png", photograph.resized(40, 30)).await?;
    } else {
        System.println(Png.read(System.args[1]).await?.psnr(photograph));
    }
}
"#;

#[test]
fn the_neural_texture_passes_30_decibels() {
    let photograph = repository("examples/data/astronaut.png");
    let pictures = ["run", "main.dream", "--", photograph.to_str().unwrap()];

    let example = Example::run_in(Scratch::with_main(PICTURES), "neural_texture", "cpu", &[]);
    example.assert_figure("PSNR", 30.0..);
    let saved = example.folder.dreamc(&[&pictures[..], &["neural_texture.png"]].concat()).success();
    assert!((saved.trim().parse::<f64>().unwrap() - example.figure("PSNR")).abs() < 0.1, "{saved}");
    let weights = std::fs::metadata(example.folder.path("neural_texture.safetensors")).unwrap().len();
    assert!((50_000..256 * 256 * 3 / 2).contains(&weights), "{weights} bytes of weights");

    for device in gpu_devices() {
        let folder = Scratch::with_main(PICTURES);
        folder.dreamc(&pictures).success();
        let example = Example::run_in(folder, "neural_texture", device, &["small.png", "50"]);
        example.assert_figure("PSNR", 30.0..);
        assert_eq!(example.picture_size("neural_texture.png"), [40, 30]);
    }
}

#[test]
fn the_lstm_recites_its_text() {
    let example = Example::run("lstm", "cpu", &[]);
    example.assert_figure("loss", ..0.2);
    let verse = "to see a world in a grain of sand and a heaven in a wild flower, \
                 hold infinity in the palm of your hand and eternity in an hour.";
    assert_eq!(example.printed.lines().last(), Some(verse));

    // What follows each `a` and `b` depends on the letters before it.
    let text = "abaabbaaabbbc".repeat(3);
    for device in gpu_devices() {
        let folder = Scratch::empty();
        folder.write("text", &text);
        let example = Example::run_in(folder, "lstm", device, &["80", "text"]);
        example.assert_figure("loss", ..0.2);
        assert_eq!(example.printed.lines().last(), Some(text.as_str()), "on {device}");
    }
}
