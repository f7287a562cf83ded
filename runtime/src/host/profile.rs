//! The device times that `--profile` asks for.

use super::Host;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub(super) struct Times {
    /// The device that ran a shader last, or else the first that was opened.
    pub device: RefCell<Option<String>>,
    pub by_shader: RefCell<BTreeMap<String, Vec<Duration>>>,
}

pub(super) fn write_profile(host: &Host) -> Result<(), String> {
    let Some(path) = &host.options.profile else { return Ok(()) };
    let state = host.state::<Times>();
    let shaders = state.by_shader.take().into_iter().map(|(shader, mut times)| {
        times.sort();
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        (
            shader,
            serde_json::json!({ "dispatches": times.len(), "median_ms": median.as_nanos() as f64 / 1e6 }),
        )
    });
    let shaders: serde_json::Map<_, _> = shaders.collect();
    let report = serde_json::json!({ "device": state.device.take(), "shaders": shaders });
    dreamc_writes::replace(path, format!("{report:#}\n").as_bytes())
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}
