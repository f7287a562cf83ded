//! Finds NVRTC, and compiles with it. cudarc would look for the library only under the names of the one
//! version that it was built for, and only on the loader's path.
#![allow(unsafe_code)]

use super::places::LAYOUT;
use cudarc::nvrtc::sys::nvrtcProgram;
use libloading::Library;
use std::env;
use std::ffi::{CStr, CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, OnceLock};

/// Newest first.
const FILES: [&str; 2] = if cfg!(windows) {
    ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    ["libnvrtc.so.13", "libnvrtc.so.12"]
};
/// Names the library's file, or its folder.
const VARIABLE: &str = "DREAM_NVRTC";

/// Each place to look, with what was there once it has been tried.
static PLACES: LazyLock<Vec<(PathBuf, OnceLock<Option<Nvrtc>>)>> =
    LazyLock::new(|| places().into_iter().map(|place| (place, OnceLock::new())).collect());

/// Stands for `PYTHONPATH`. See [`Nvrtc::look_in`].
static PYTHON_PATH: OnceLock<std::ffi::OsString> = OnceLock::new();

type Status = c_int;
type Texts = *const *const c_char;

/// The two functions that fetch one of a program's products.
struct Product {
    size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> Status,
    get: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> Status,
}

/// NVIDIA's compiler of CUDA C++. It needs no GPU.
pub struct Nvrtc {
    version: (c_int, c_int),
    /// The compute capabilities that it knows.
    architectures: Vec<c_int>,
    create:
        unsafe extern "C" fn(*mut nvrtcProgram, *const c_char, *const c_char, c_int, Texts, Texts) -> Status,
    compile: unsafe extern "C" fn(nvrtcProgram, c_int, Texts) -> Status,
    destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> Status,
    log: Product,
    cubin: Product,
    ptx: Product,
    _libraries: Vec<Library>,
}

impl std::fmt::Display for Nvrtc {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "NVRTC {}.{}", self.version.0, self.version.1)
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn places() -> Vec<PathBuf> {
    let in_folder = |folder: PathBuf| FILES.map(|file| folder.join(file));
    match variable(VARIABLE) {
        Some(folder) if folder.is_dir() => return in_folder(folder).into(),
        Some(file) => return vec![file],
        None => {}
    }
    let value = |name: &str| {
        PYTHON_PATH.get().filter(|_| name == "PYTHONPATH").cloned().or_else(|| env::var_os(name))
    };
    let installed = LAYOUT.folders(value).into_iter().flat_map(in_folder);
    FILES.into_iter().map(PathBuf::from).chain(installed.filter(|file| file.is_file())).collect()
}

fn found() -> impl Iterator<Item = &'static Nvrtc> {
    PLACES.iter().filter_map(|(place, loaded)| loaded.get_or_init(|| Nvrtc::load(place)).as_ref())
}

impl Nvrtc {
    /// Names the folders that this process, if it is Python, imports from. No variable may lead to those.
    pub fn look_in(folders: &[PathBuf]) {
        PYTHON_PATH.get_or_init(|| env::join_paths(folders).unwrap_or_default());
    }

    /// The first on this machine, or else a clause that says what is missing.
    pub fn any() -> Result<&'static Self, String> {
        found().next().ok_or_else(|| match variable(VARIABLE) {
            Some(place) => format!("NVRTC could not be loaded from `{}`, which {VARIABLE} names", place.display()),
            None => format!(
                "NVRTC ({}) was not found; it comes with the CUDA Toolkit or `pip install nvidia-cuda-nvrtc`, \
                 and {VARIABLE} can name its folder",
                FILES.join(" or ")
            ),
        })
    }

    /// The first whose code runs with a driver for CUDA `driver`, on a GPU of this compute capability.
    pub(super) fn suiting(driver: i32, architecture: u32) -> Result<&'static Self, String> {
        let first = Self::any()?;
        found().find(|nvrtc| nvrtc.version.0 <= driver && nvrtc.nearest(architecture).is_some()).ok_or_else(
            || {
                let fault = match first.version.0 > driver {
                    true => format!("is too new for a driver for CUDA {driver}"),
                    false => format!("cannot compile for sm_{architecture}"),
                };
                format!("{first} {fault}; NVRTC 12 comes with `pip install nvidia-cuda-nvrtc-cu12`")
            },
        )
    }

    fn load(file: &Path) -> Option<Self> {
        // NVRTC opens a second library by its bare name, which is found if it is loaded already.
        let beside =
            file.parent().filter(|folder| !folder.as_os_str().is_empty()).into_iter().flat_map(entries);
        let builtins = beside.filter(|file| {
            file.file_name().is_some_and(|name| name.to_string_lossy().contains("nvrtc-builtins"))
        });
        // SAFETY: these are NVIDIA's libraries, or those that the user names as such. The types are those
        // of nvrtc.h, and the functions are kept together with their library.
        unsafe {
            let library = Library::new(file).ok()?;
            let product = |name: &str| {
                let (size, get) = (format!("nvrtcGet{name}Size"), format!("nvrtcGet{name}"));
                Some(Product {
                    size: *library.get(size.as_bytes()).ok()?,
                    get: *library.get(get.as_bytes()).ok()?,
                })
            };
            let list = |name: &[u8]| library.get::<unsafe extern "C" fn(*mut c_int) -> Status>(name).ok();
            let (mut version, mut count) = ((0, 0), 0);
            let get_version =
                library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status>(b"nvrtcVersion");
            get_version.ok()?(&mut version.0, &mut version.1);
            list(b"nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; usize::try_from(count).ok()?];
            list(b"nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            Some(Self {
                version,
                architectures,
                create: *library.get(b"nvrtcCreateProgram").ok()?,
                compile: *library.get(b"nvrtcCompileProgram").ok()?,
                destroy: *library.get(b"nvrtcDestroyProgram").ok()?,
                log: product("ProgramLog")?,
                cubin: product("CUBIN")?,
                ptx: product("PTX")?,
                _libraries: builtins
                    .filter_map(|file| Library::new(file.as_path()).ok())
                    .chain([library])
                    .collect(),
            })
        }
    }

    /// The latest compute capability that it knows, up to `architecture`.
    fn nearest(&self, architecture: u32) -> Option<u32> {
        self.architectures.iter().map(|&known| known as u32).filter(|&known| known <= architecture).max()
    }

    /// For a GPU that is newer than it, the result is PTX, which the driver finishes.
    pub(super) fn options(&self, architecture: u32) -> Vec<String> {
        let target = match self.nearest(architecture) {
            Some(older) if older < architecture => format!("compute_{older}"),
            _ if architecture == dreamc_cuda::WARPGROUP_ARCHITECTURE => format!("sm_{architecture}a"),
            _ => format!("sm_{architecture}"),
        };
        vec![format!("--gpu-architecture={target}"), "--std=c++17".into()]
    }

    /// What the driver loads as a module, or else the compiler's messages.
    pub fn compile(&self, source: &str, architecture: u32) -> Result<Vec<u8>, String> {
        let text = |text: &str| CString::new(text).map_err(|error| error.to_string());
        let (source, options) = (text(source)?, self.options(architecture));
        let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let product = if self.nearest(architecture) == Some(architecture) { &self.cubin } else { &self.ptx };
        let mut program = null_mut();
        // SAFETY: the texts end in NUL and outlive the program, which is used only between its creation
        // and its destruction. Each product is fetched into as many bytes as NVRTC asks for.
        unsafe {
            let status =
                (self.create)(&mut program, source.as_ptr(), c"shader.cu".as_ptr(), 0, null(), null());
            if status != 0 {
                return Err(format!("status {status}"));
            }
            let fetch = |product: &Product| {
                let mut size = 0;
                (product.size)(program, &mut size);
                let mut bytes = vec![0u8; size];
                (size > 0 && (product.get)(program, bytes.as_mut_ptr().cast()) == 0).then_some(bytes)
            };
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let outcome = (status == 0).then(|| fetch(product)).flatten().ok_or_else(|| {
                let log = fetch(&self.log).unwrap_or_default();
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                format!("status {status}\n{}", log.lines().take(20).collect::<Vec<_>>().join("\n"))
            });
            (self.destroy)(&mut program);
            outcome
        }
    }
}
