//! The folders in which NVRTC may have been installed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Where one system keeps things. Each pattern is a glob, which may start with a variable.
pub(super) struct Layout {
    /// Of a CUDA Toolkit, or conda's packages of one.
    toolkits: &'static [&'static str],
    /// Of a Python installation or environment, likeliest first. `$PATH` and `$PYTHONPATH` are lists.
    pythons: &'static [&'static str],
    /// Below one of `pythons`.
    packages: &'static [&'static str],
    /// Below a toolkit or a wheel.
    libraries: &'static [&'static str],
}

const UNIX: Layout = Layout {
    toolkits: &["$CUDA_PATH", "$CUDA_HOME", "$CONDA_PREFIX", "/usr/local/cuda"],
    pythons: &[
        "$VIRTUAL_ENV",
        "$CONDA_PREFIX",
        "$PYTHONPATH",
        "$PYTHONUSERBASE",
        "$HOME/.local",
        "$PATH/..",
        // These reach Python through scripts that lie elsewhere.
        "$PYENV_ROOT/versions/*",
        "$HOME/.pyenv/versions/*",
        "$HOME/.asdf/installs/python/*",
        "$HOME/.local/share/mise/installs/python/*",
        "/usr/local",
        "/usr",
    ],
    packages: &["", "lib/python3*/*-packages", "lib64/python3*/site-packages"],
    libraries: &["lib64", "lib"],
};

const WINDOWS: Layout = Layout {
    toolkits: &["$CUDA_PATH", "$CUDA_HOME", "$CONDA_PREFIX", "$CONDA_PREFIX/Library"],
    pythons: &[
        "$VIRTUAL_ENV",
        "$CONDA_PREFIX",
        "$PYTHONPATH",
        "$PYTHONUSERBASE/Python3*",
        "$APPDATA/Python/Python3*",
        "$PATH",
        "$PATH/..",
        "$PYENV_ROOT/versions/*",
        "$USERPROFILE/.pyenv/pyenv-win/versions/*",
        "$LOCALAPPDATA/Programs/Python/Python3*",
        "$LOCALAPPDATA/Python/pythoncore-3*",
        "$LOCALAPPDATA/Packages/PythonSoftwareFoundation.*/LocalCache/local-packages/Python3*",
        "$ProgramFiles/Python3*",
    ],
    packages: &["", "site-packages", "Lib/site-packages"],
    libraries: &["bin", "bin/x64", "bin/x86_64"],
};

pub(super) const LAYOUT: Layout = if cfg!(windows) { WINDOWS } else { UNIX };

const WHEELS: [&str; 2] = ["nvidia/cu13", "nvidia/cuda_nvrtc"];

impl Layout {
    /// Those that exist, likeliest first, each once.
    pub fn folders(&self, variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
        let expand = |patterns: &[&str]| -> Vec<_> {
            let expand = |pattern: &&str| match pattern.strip_prefix('$') {
                None => vec![PathBuf::from(pattern)],
                Some(pattern) => {
                    let (name, rest) = pattern.split_once('/').unwrap_or((pattern, ""));
                    let value = variable(name).unwrap_or_default();
                    // A relative entry would load a library from whatever folder we are run in.
                    below(std::env::split_paths(&value).filter(|root| root.is_absolute()), &[rest])
                }
            };
            patterns.iter().flat_map(expand).collect()
        };
        let wheels = below(below(expand(self.pythons), self.packages), &WHEELS);
        let mut found = below(expand(self.toolkits).into_iter().chain(wheels), self.libraries);
        let mut seen = rustc_hash::FxHashSet::default();
        found.retain(|folder| folder.canonicalize().is_ok_and(|folder| seen.insert(folder)));
        found
    }
}

/// What each of `patterns` matches in each of `roots`.
fn below(roots: impl IntoIterator<Item = PathBuf>, patterns: &[&str]) -> Vec<PathBuf> {
    let matches = |root: &Path, pattern: &str| match pattern.contains('*') {
        true => {
            let whole = format!("{}/{pattern}", glob::Pattern::escape(&root.to_string_lossy()));
            glob::glob(&whole).into_iter().flatten().flatten().collect()
        }
        false => vec![root.join(pattern)],
    };
    roots
        .into_iter()
        .flat_map(|root| patterns.iter().flat_map(move |pattern| matches(&root, pattern)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each case is a variable, the folder that it names, and the library's folder, in a home of its own.
    fn assert_finds(layout: &Layout, cases: &[(&str, &str, &str)]) {
        for &(name, value, library) in cases {
            let home = tempfile::Builder::new().prefix("a [home] ").tempdir().unwrap();
            let (value, library) = (home.path().join(value), home.path().join(library));
            [&value, &library].into_iter().try_for_each(std::fs::create_dir_all).unwrap();
            let found = layout.folders(|asked| (asked == name).then(|| value.clone().into()));
            let library = library.canonicalize().unwrap();
            let times = found.iter().filter(|folder| folder.canonicalize().unwrap() == library).count();
            assert_eq!(times, 1, "{library:?} by {name}, among {found:?}");
        }
    }

    #[test]
    fn a_wheel_is_found_wherever_pip_puts_it_on_unix() {
        assert_finds(
            &UNIX,
            &[
                ("VIRTUAL_ENV", "env", "env/lib/python3.12/site-packages/nvidia/cu13/lib"),
                ("CONDA_PREFIX", "conda", "conda/lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib"),
                ("CONDA_PREFIX", "conda", "conda/lib"),
                ("HOME", "", ".local/lib/python3.13/site-packages/nvidia/cu13/lib"),
                ("HOME", "", ".pyenv/versions/3.12.4/lib/python3.12/site-packages/nvidia/cu13/lib"),
                ("PYTHONUSERBASE", "base", "base/lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib"),
                ("PYTHONPATH", "target", "target/nvidia/cu13/lib"),
                ("PATH", "usr/local/bin", "usr/local/lib/python3.11/dist-packages/nvidia/cu13/lib"),
                ("PATH", "usr/bin", "usr/lib64/python3.13/site-packages/nvidia/cu13/lib"),
            ],
        );
    }

    #[test]
    fn a_wheel_is_found_wherever_pip_puts_it_on_windows() {
        let store = "Packages/PythonSoftwareFoundation.Python.3.12_qbz5/LocalCache/local-packages/Python312";
        assert_finds(
            &WINDOWS,
            &[
                ("VIRTUAL_ENV", "env", "env/Lib/site-packages/nvidia/cu13/bin/x86_64"),
                ("CONDA_PREFIX", "conda", "conda/Library/bin"),
                ("APPDATA", "", "Python/Python312/site-packages/nvidia/cuda_nvrtc/bin"),
                ("LOCALAPPDATA", "", "Programs/Python/Python313/Lib/site-packages/nvidia/cu13/bin/x86_64"),
                ("LOCALAPPDATA", "", &format!("{store}/site-packages/nvidia/cuda_nvrtc/bin")),
                ("PATH", "Python311", "Python311/Lib/site-packages/nvidia/cuda_nvrtc/bin"),
                ("PATH", "env/Scripts", "env/Lib/site-packages/nvidia/cuda_nvrtc/bin"),
            ],
        );
    }

    #[test]
    fn a_relative_entry_is_not_searched() {
        // Tests run in the crate's folder, which has `src`.
        let layout = Layout { toolkits: &["$PATH"], pythons: &[], packages: &[], libraries: &["src"] };
        assert_eq!(layout.folders(|_| Some(".".into())), [] as [PathBuf; 0]);
        assert_eq!(layout.folders(|_| Some(env!("CARGO_MANIFEST_DIR").into())).len(), 1);
    }
}
