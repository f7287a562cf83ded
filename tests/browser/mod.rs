//! WGSL and its ES module, in a real browser.

pub mod chromium;

use crate::conformance::gradient_program;
use crate::support::{Scratch, directives, dream_files, repository};
use crate::targets::{built_for, features::having};
use chromium::Chromium;
use dreamc_targets::Format;
use serde_json::{Value, json};
use std::collections::HashSet;

/// Writes `source` as `NAME.dream`, and builds it into the folder `NAME`.
fn build(site: &Scratch, name: &str, source: &str, options: &[&str]) {
    let file = format!("{name}.dream");
    site.write(&file, source);
    site.dreamc(&[&["build", &file, "--target", "wgsl", "-o", name], options].concat()).success();
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap_or(f64::NAN)).collect()
}

#[test]
fn every_gradient_case_gives_its_numbers() {
    let Some(chromium) = Chromium::find("the gradient cases in a browser") else { return };
    let (site, mut cases) = (Scratch::empty(), Vec::new());
    for (name, case) in dream_files("tests/conformance/gradients") {
        build(&site, &name, &gradient_program(&case), &[]);
        let point = |row: &str| row.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<f64>>();
        cases.push(json!({ "name": name, "points": directives(&case, "at").into_iter().map(point).collect::<Value>() }));
    }
    site.write("cases.json", json!(cases).to_string());
    let results = chromium.evaluate(&site, include_str!("gradients.js"));
    for case in &cases {
        let name = case["name"].as_str().unwrap();
        let (results, points) = (numbers(&results[name]), case["points"].as_array().unwrap());
        assert_eq!(results.len(), 5 * points.len(), "{name}");
        for (found, point) in results.chunks(5).zip(points.iter().map(numbers)) {
            let expected = [3, 4, 5, 4, 5].map(|column| point[column]);
            let is_close =
                |(found, expected): (&f64, f64)| (found - expected).abs() <= 2e-3 * expected.abs().max(1.0);
            assert!(found.iter().zip(expected).all(is_close), "{name} at {point:?} gave {found:?}");
        }
    }
}

#[test]
fn the_module_passes_every_kind_of_argument_and_refuses_mistakes() {
    let Some(chromium) = Chromium::find("the ES module") else { return };
    let site = Scratch::empty();
    build(&site, "module", include_str!("module.dream"), &[]);
    build(&site, "exact", include_str!("module.dream"), &["--exact"]);
    let checks = chromium.evaluate(&site, include_str!("module.js"));
    let checks = checks.as_array().unwrap();
    assert!(!checks.is_empty());
    let failed: Vec<_> = checks.iter().filter(|check| check["found"] != check["expected"]).collect();
    assert!(failed.is_empty(), "{:#}", json!(failed));
}

#[test]
fn the_module_takes_the_pages_own_textures() {
    let Some(chromium) = Chromium::find("textures in a browser") else { return };
    let site = Scratch::empty();
    build(&site, "textures", include_str!("../targets/textures.dream"), &[]);
    let seen = chromium.evaluate(&site, include_str!("textures.js"));
    for (name, expected) in crate::textures::HOSTED {
        let found = numbers(&seen[name]);
        let is_close = |(found, expected): (&f64, &f32)| (found - f64::from(*expected)).abs() < 4e-3;
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(is_close),
            "{name}: {found:?}"
        );
    }
    assert!(seen["mistakes"] == json!([true, true, true, true]), "{seen}");
}

#[test]
fn the_module_trains_as_dream_does() {
    ["", "subgroups"].into_iter().for_each(assert_trains);
}

fn assert_trains(features: &str) {
    let Some(chromium) = Chromium::find("training in a browser") else { return };
    let site = Scratch::empty();
    build(&site, "training", include_str!("training.dream"), &["--features", features]);
    let printed = site.dreamc(&["run", "training.dream", "--device", "cpu"]).success();
    let seen = chromium.evaluate(&site, include_str!("training.js"));
    assert_eq!(printed.lines().count(), 3);
    for (line, found) in printed.lines().zip(seen["trained"].as_array().unwrap().iter().map(numbers)) {
        let expected: Vec<f64> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() < 1e-4;
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(is_close),
            "{line}\n{found:?}"
        );
    }
    // Each `x` gives 1, 2 and 3 times its square.
    assert_eq!(numbers(&seen["logged"]), Vec::from_iter((0..16).map(|x| 12.0 * f64::from(x))));
    insta::assert_snapshot!("training_mistakes", format!("{:#}\n{:#}", seen["withNaN"], seen["said"]));
}

#[test]
fn the_module_uses_subgroups_if_they_are_named() {
    let Some(chromium) = Chromium::find("subgroups in a browser") else { return };
    let source = "import system.gpu;
        @compute(64)
        fun tally(@readonly bins: GpuBuffer<int>, sums: GpuBuffer<float>) {
            GpuAtomic.add_float(sums, bins[global_id().x], (float)global_id().x);
        }";
    let site = Scratch::empty();
    build(&site, "named", source, &["--features", "subgroups"]);
    build(&site, "wrong", source, &["--features", "subgroups=128"]);
    let seen = chromium.evaluate(&site, include_str!("subgroups.js"));
    let sums = (0..13).map(|bin| (50 * bin..640.min(50 * bin + 50)).map(f64::from).sum::<f64>());
    assert_eq!((&seen["features"], numbers(&seen["sums"])), (&json!(["subgroups"]), sums.collect()));
    assert!(seen["refusal"].as_str().unwrap().contains("subgroups of 128 to 128 threads"), "{seen}");
}

#[test]
fn the_browser_accepts_the_wgsl() {
    let Some(chromium) = Chromium::find("Chromium's check of the WGSL") else { return };
    let built = ["", "subgroups"].map(|features| (features, built_for(&having(Format::Wgsl, features))));
    // Most shaders come out the same either way.
    let mut seen = HashSet::new();
    let code = built.iter().flat_map(|(features, shaders)| shaders.iter().map(move |it| (features, it)));
    let code = code.map(|(features, (name, shader))| (format!("{name} {features}"), shader.passes[0].text()));
    let code = code.filter(|&(_, text)| seen.insert(text)).map(|(name, text)| (name, text.into()));
    let shaders: serde_json::Map<_, _> = code.collect();
    let site = Scratch::empty();
    site.write("shaders.json", json!(shaders).to_string());
    let verdict = chromium.evaluate(&site, include_str!("compile.js"));
    assert!(verdict["messages"] == json!([]), "{:#}", verdict["messages"]);
    assert!(verdict["compiled"] == shaders.len(), "{verdict}");
}

#[test]
fn the_example_page_trains() {
    let Some(chromium) = Chromium::find("the example page") else { return };
    let site = Scratch::empty();
    for file in ["index.html", "main.js", "splats.dream"] {
        site.write(file, std::fs::read(repository("examples/web").join(file)).unwrap());
    }
    site.dreamc(&["build", "splats.dream", "--target", "wgsl", "-o", "shaders"]).success();
    let seen = chromium.evaluate(&site, include_str!("page.js"));
    let losses = numbers(&seen["losses"]);
    assert!(losses[losses.len() - 1] < losses[0] / 4.0, "{seen}");
    // What the canvases show, worked out without the shaders.
    assert!(seen["difference"].as_f64().unwrap() < losses[0] / 4.0, "{seen}");
}
