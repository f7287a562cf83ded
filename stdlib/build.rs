//! Lists every `.dream` file under `system/`, for `lib.rs` to embed.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn collect(folder: &Path, module: &str, entries: &mut String) -> io::Result<()> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if path.is_dir() {
            collect(&path, &format!("{module}.{name}"), entries)?;
        } else if name.ends_with(".dream") {
            let shown = format!("{}/{name}", module.replace('.', "/"));
            *entries +=
                &format!("File {{ module: {module:?}, path: {shown:?}, text: include_str!({path:?}) }},\n");
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let folder = |variable| env::var_os(variable).map(PathBuf::from).ok_or(io::ErrorKind::NotFound);
    println!("cargo::rerun-if-changed=system");
    let mut entries = String::new();
    collect(&folder("CARGO_MANIFEST_DIR")?.join("system"), "system", &mut entries)?;
    fs::write(folder("OUT_DIR")?.join("files.rs"), format!("&[\n{entries}]\n"))
}
