use super::options::DeviceOptions;
use super::{Outcome, source};
use dreamc_formats::npz::Archive;
use dreamc_formats::{NamedTensors, Tensor, npy, quoted};
use dreamc_onnx::{Model, NodeProfile, Session, Value, Watcher};
use dreamc_runtime::device::{BackendKind, Device, Request};
use std::path::{Path, PathBuf};

/// Run an ONNX model on arrays from NumPy's files
#[derive(clap::Args)]
#[command(after_help = "Example: dreamc infer model.onnx --input x=x.npy -o out.npz")]
pub struct Infer {
    /// The `.onnx` file
    #[arg(required_unless_present = "profile")]
    model: Option<PathBuf>,

    /// An input of the model, and the `.npy` file that holds it
    #[arg(long = "input", short, value_name = "NAME=FILE")]
    inputs: Vec<String>,

    /// The `.npz` file to write, with an array for each output. Without it, their types and shapes are shown
    #[arg(long, short, value_name = "OUT.npz")]
    output: Option<PathBuf>,

    #[command(flatten)]
    device: DeviceOptions,

    /// Show each node's device, shader and time as a table, or write them to this file
    #[arg(long, value_name = "OUT.json")]
    profile: Option<Option<PathBuf>>,
}

impl Infer {
    pub fn execute(mut self) -> Outcome {
        // The word after `--profile` is the model if nothing else is.
        let Some(path) = self.model.take().or_else(|| self.profile.as_mut()?.take()) else {
            return Err("name the `.onnx` file to run, as in `dreamc infer model.onnx --profile`".into());
        };
        require_ending(self.output.as_ref(), "--output", "npz")?;
        require_ending(self.profile.iter().flatten().next(), "--profile", "json")?;
        let options = self.device.for_runtime();
        let (require_gpu, checked, exact) = (options.require_gpu, options.checked, options.exact);
        let request =
            Request { device: options.device.as_deref(), require_gpu, checked, exact, shaders: &[] };
        let device = Device::open(BackendKind::Auto, &request, &mut |notice| {
            source::say(&format!("warning: {notice}\n"))
        });
        let device = device.map_err(|error| error.to_string())?;
        let model = Model::load(&path, Some(&device.info().profile)).map_err(|error| error.to_string())?;
        let inputs =
            self.inputs.iter().map(|text| input(&model, &device, text)).collect::<Result<Vec<_>, _>>()?;

        let is_watched = checked || self.profile.is_some();
        let mut watcher = is_watched.then(|| Watcher::new(&model, &device, self.profile.is_some(), checked));
        let session = Session::new(model.into(), &device);
        let outputs = session.run_with(&inputs, None, watcher.as_mut()).map_err(|error| error.to_string())?;
        let (mut archive, mut summary) = (Archive::default(), String::new());
        for (port, value) in session.model.outputs.iter().zip(outputs) {
            let bytes = value.to_bytes().map_err(|error| error.to_string())?;
            summary += &format!("{}: {}\n", port.name.escape_debug(), value.described());
            let added = Tensor::new(value.element, value.shape, bytes.into())
                .and_then(|it| archive.insert(port.name.clone(), it));
            added.map_err(|reason| format!("cannot save the output {}: {reason}", quoted(&port.name)))?;
        }
        match &self.output {
            Some(path) => write(path, &archive.write(false)?)?,
            None => source::print(&summary)?,
        }
        match (self.profile, watcher.as_ref().map(Watcher::nodes)) {
            (Some(Some(path)), Some(nodes)) => {
                write(&path, format!("{:#}\n", json(&device, nodes)).as_bytes())?
            }
            (Some(None), Some(nodes)) => source::say(&table(&device, nodes)),
            _ => {}
        }
        Ok(0)
    }
}

/// So that it cannot be the model, its weights or an input.
fn require_ending(path: Option<&PathBuf>, option: &str, ending: &str) -> Result<(), String> {
    match path.filter(|path| !path.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending))) {
        Some(path) => {
            Err(format!("the file of `{option}` must end in `.{ending}`, and `{}` does not", path.display()))
        }
        None => Ok(()),
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), String> {
    dreamc_writes::replace(path, bytes).map_err(|error| format!("cannot write `{}`: {error}", path.display()))
}

/// From `NAME=FILE`, where either may hold a `=` too.
fn input(model: &Model, device: &Device, text: &str) -> Result<(String, Value), String> {
    let cuts = || text.match_indices('=').map(|(at, _)| (&text[..at], &text[at + 1..]));
    let cut = cuts().rfind(|(name, _)| model.element_of(name).is_ok()).or_else(|| cuts().next());
    let (name, path) =
        cut.ok_or_else(|| format!("`--input {text}` should be a name and a file, as in `x=x.npy`"))?;
    let element = model.element_of(name).map_err(|error| error.to_string())?;
    let read = || {
        let tensor = npy::read(std::fs::read(path).map_err(|error| error.to_string())?)?;
        let mut bytes = vec![0; tensor.count() * element.bytes()];
        tensor.convert(element, &mut bytes)?;
        Value::upload(device, element, tensor.shape().into(), &bytes).map_err(|error| error.to_string())
    };
    Ok((name.into(), read().map_err(|reason| format!("cannot read `{path}` as {}: {reason}", quoted(name)))?))
}

fn milliseconds(node: &NodeProfile) -> Option<f64> {
    node.time.map(|time| time.as_secs_f64() * 1e3)
}

fn json(device: &Device, nodes: &[NodeProfile]) -> serde_json::Value {
    let nodes = nodes.iter().map(|node| {
        let NodeProfile { name, operator, device, remark, shaders, .. } = node;
        serde_json::json!({
            "name": name, "operator": operator, "device": device, "shaders": shaders, "ms": milliseconds(node), "remark": remark,
        })
    });
    serde_json::json!({ "device": device.info().name, "nodes": Vec::from_iter(nodes) })
}

fn table(device: &Device, nodes: &[NodeProfile]) -> String {
    let row = |node: &NodeProfile| {
        let (name, operator) =
            (node.name.escape_debug().to_string(), node.operator.escape_debug().to_string());
        let (time, device) =
            (milliseconds(node).map(|time| format!("{time:.4}")), node.device.as_deref().unwrap_or("-"));
        let remark = (!node.remark.is_empty()).then(|| format!("({})", node.remark));
        [
            name,
            operator,
            device.into(),
            time.unwrap_or_default(),
            Vec::from_iter(node.shaders.iter().cloned().chain(remark)).join(" "),
        ]
    };
    let total = format!("{:.4}", nodes.iter().filter_map(milliseconds).fold(0.0, |sum, time| sum + time));
    let [head, foot] = [["node", "operator", "device", "ms", "shader"], ["(all)", "", "", &total, ""]]
        .map(|it| it.map(String::from));
    let rows = Vec::from_iter([head].into_iter().chain(nodes.iter().map(row)).chain([foot]));
    let [a, b, c, d] =
        [0, 1, 2, 3].map(|k| rows.iter().map(|row| row[k].chars().count()).max().unwrap_or(0).min(80));
    let lines = rows.iter().map(|[name, operator, device, time, shader]| {
        format!("{name:a$}  {operator:b$}  {device:c$}  {time:>d$}  {shader}").trim_end().to_owned() + "\n"
    });
    format!("profile on {}\n{}", device.info().name, String::from_iter(lines))
}
