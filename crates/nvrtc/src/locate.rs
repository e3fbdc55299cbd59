//! Finds NVRTC, its headers, nvcc and CUPTI with no set-up, by looking at files rather than loading or running them.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use etcetera::BaseStrategy;

use crate::Error;
use crate::library::Library;

/// The first NVRTC that can list its architectures.
const OLDEST: (u32, u32) = (11, 2);

/// An NVRTC on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation {
    /// The shared library.
    pub path: PathBuf,
    /// Its major and minor version.
    pub version: (u32, u32),
    /// The folders of CUDA headers that go with it. Without any, only sources that need no CUDA header compile.
    pub include_dirs: Vec<PathBuf>,
    /// How it was found, such as `CUDA_HOME`.
    pub origin: &'static str,
}

impl Installation {
    /// The CUDA header `name`, if this installation has it.
    pub fn header(&self, name: &str) -> Option<PathBuf> {
        self.include_dirs.iter().map(|dir| dir.join(name)).find(|path| path.is_file())
    }

    /// How many of the commonly needed families of headers it lacks.
    fn missing_headers(&self) -> usize {
        ["cuda_fp16.h", "cuda/std/type_traits", "cub/version.cuh"]
            .iter()
            .filter(|h| self.header(h).is_none())
            .count()
    }
}

/// The NVRTC to use with a driver of this CUDA version, such as 13000: the first that has the CUDA headers.
pub fn find(driver_version: Option<u32>) -> Result<Installation, Error> {
    find_for(driver_version, None)
}

/// As [`find`], but passing over an NVRTC that has dropped `architecture`.
pub(crate) fn find_for(
    driver_version: Option<u32>,
    architecture: Option<u32>,
) -> Result<Installation, Error> {
    let needs = Needs { driver: driver_version.map(driver_release), architecture };
    if let Some(named) = variable("GRAPHLAUNCH_NVRTC") {
        let file = if named.is_file() { Some(named.clone()) } else { None };
        let files = file.into_iter().chain(libraries_under(&named, "nvrtc"));
        return needs.choose(files.map(|file| ("GRAPHLAUNCH_NVRTC", file))).map_err(|passed_over| {
            Error::NotFound {
                reason: format!(
                    "GRAPHLAUNCH_NVRTC is {}, which holds no usable libnvrtc.so{passed_over}",
                    named.display()
                ),
                remedy: "Set it to the library or its folder, or unset it to let graphlaunch search.".into(),
            }
        });
    }
    needs.choose(libraries("nvrtc")).map_err(|passed_over| Error::NotFound {
        reason: format!("found no usable NVRTC, the library that compiles CUDA sources{passed_over}"),
        remedy: format!(
            "Run scripts/fetch-nvrtc, or `pip install {}`, or set GRAPHLAUNCH_NVRTC to a libnvrtc.so.",
            needs.packages()
        ),
    })
}

/// The major and minor version in a driver's version number.
pub(crate) fn driver_release(version: u32) -> (u32, u32) {
    (version / 1000, version % 1000 / 10)
}

struct Needs {
    driver: Option<(u32, u32)>,
    architecture: Option<u32>,
}

impl Needs {
    /// The best of `files`, or a line on each that was passed over.
    fn choose(&self, files: impl Iterator<Item = (&'static str, PathBuf)>) -> Result<Installation, String> {
        let mut usable = Vec::new();
        let mut passed_over = String::new();
        for (origin, path) in files {
            match self.examine(origin, &path) {
                Ok(found) if found.missing_headers() == 0 => return Ok(found),
                Ok(found) => usable.push(found),
                Err(why) if passed_over.contains(&*path.to_string_lossy()) => drop(why),
                Err(why) => passed_over += &format!("\n  {}: {why}", path.display()),
            }
        }
        usable.into_iter().min_by_key(Installation::missing_headers).ok_or(passed_over)
    }

    fn examine(&self, origin: &'static str, path: &Path) -> Result<Installation, String> {
        let path = path.canonicalize().map_err(|error| error.to_string())?;
        let version @ (major, minor) = match version_from_names(&path) {
            Some(version) => version,
            None => Library::open(&path).map_err(|error| error.to_string())?.version(),
        };
        if version < OLDEST {
            return Err(format!("version {major}.{minor} is too old"));
        }
        if let Some((a, b)) = self.driver.filter(|&driver| version > driver) {
            return Err(format!(
                "version {major}.{minor} is newer than the driver, which supports CUDA {a}.{b}"
            ));
        }
        if let Some(architecture) = self.architecture.filter(|&a| major >= 13 && (1..75).contains(&a)) {
            return Err(format!("version {major}.{minor} no longer compiles for sm_{architecture}"));
        }
        Ok(Installation { include_dirs: include_dirs(&path), path, version, origin })
    }

    /// The PyPI packages that would do.
    fn packages(&self) -> String {
        let old_device = self.architecture.is_some_and(|a| (1..75).contains(&a));
        let (suffix, version, parts): (_, _, &[_]) = match self.driver {
            Some((..13, minor)) => ("-cu12", format!("12.{minor}"), &["nvrtc", "runtime", "cccl"]),
            _ if old_device => ("-cu12", "12.9".into(), &["nvrtc", "runtime", "cccl"]),
            _ => ("", "13.0".into(), &["nvrtc", "runtime", "cccl", "crt"]),
        };
        parts
            .iter()
            .map(|part| format!("'nvidia-cuda-{part}{suffix}=={version}.*'"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// The version in `libnvrtc.so.12.4.127`, or for pip's `libnvrtc.so.12`, in its `libnvrtc-builtins.so.12.4`.
fn version_from_names(library: &Path) -> Option<(u32, u32)> {
    if !library.file_name()?.to_str()?.starts_with("libnvrtc.") {
        return None;
    }
    match numbers(library)[..] {
        [major, minor, _, ..] => Some((major, minor)),
        [major] => builtins(library).iter().find_map(|file| match numbers(file)[..] {
            [same, minor, ..] if same == major => Some((major, minor)),
            _ => None,
        }),
        _ => None,
    }
}

/// The files beside `library` that it opens by name when it compiles, newest first.
pub(crate) fn builtins(library: &Path) -> Vec<PathBuf> {
    library.parent().map(|dir| children(dir, "libnvrtc-builtins.so")).unwrap_or_default()
}

fn include_dirs(library: &Path) -> Vec<PathBuf> {
    let Some(prefix) = library.ancestors().nth(2) else { return Vec::new() };
    let above = prefix.parent().unwrap_or(prefix);
    let mut dirs = if prefix.ends_with("cuda_nvrtc") {
        // pip's CUDA 12 packages have a folder each.
        ["cuda_runtime", "cuda_cccl", "cuda_nvcc"].map(|package| above.join(package).join("include")).to_vec()
    } else {
        // A toolkit or pip's CUDA 13; conda; a distribution's /usr/lib/TRIPLE.
        let mut choices = vec![prefix.join("include")];
        choices.extend(children(&prefix.join("targets"), "").iter().map(|target| target.join("include")));
        choices.extend(prefix.ends_with("lib").then(|| above.join("include")));
        choices.into_iter().find(|dir| dir.join("cuda_fp16.h").is_file()).into_iter().collect()
    };
    dirs.extend(dirs.first().map(|dir| dir.join("cccl")));
    dirs.retain(|dir| dir.is_dir());
    dirs
}

/// CUPTI: the file that `GRAPHLAUNCH_CUPTI` names, else one near `GRAPHLAUNCH_NVRTC`, else one from the
/// places where NVRTC is looked for.
///
/// Two copies cannot share a process, so whoever loads this must prefer one that the process has already.
pub fn find_cupti() -> Option<PathBuf> {
    let near_nvrtc = || {
        let named = variable("GRAPHLAUNCH_NVRTC")?;
        named.ancestors().take(4).find_map(|dir| libraries_under(dir, "cupti").into_iter().next())
    };
    variable("GRAPHLAUNCH_CUPTI")
        .or_else(near_nvrtc)
        .or_else(|| libraries("cupti").next().map(|(_, path)| path))
}

/// nvcc: the one that `GRAPHLAUNCH_NVCC` names, else the first on `PATH` or in a toolkit.
///
/// There is none if the variable is `none`, or names no file.
pub fn find_nvcc() -> Option<PathBuf> {
    let under = |root: &Path| ["nvcc", "bin/nvcc", "nvidia/cu13/bin/nvcc"].map(|path| root.join(path));
    let found = match variable("GRAPHLAUNCH_NVCC") {
        Some(named) if named == Path::new("none") => None,
        Some(named) => under(&named).into_iter().chain([named]).find(|path| path.is_file()),
        None => {
            on_path("nvcc").or_else(|| roots().iter().flat_map(|(_, root)| under(root)).find(|p| p.is_file()))
        }
    };
    std::path::absolute(found?).ok()
}

/// Where graphlaunch keeps what it can make again: `GRAPHLAUNCH_CACHE_DIR`, else `graphlaunch` in the user's cache.
pub fn cache_dir() -> Option<PathBuf> {
    variable("GRAPHLAUNCH_CACHE_DIR")
        .or_else(|| Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("graphlaunch")))
}

/// Every `libSTEM.so`, best first. Python is started only if the search gets that far.
fn libraries(stem: &str) -> impl Iterator<Item = (&'static str, PathBuf)> {
    let asked = std::iter::once_with(python_path).flatten().map(|dir| ("python3's packages", dir.clone()));
    (roots().into_iter().chain(asked)).flat_map(move |(origin, root)| {
        libraries_under(&root, stem).into_iter().map(move |file| (origin, file))
    })
}

/// The package folders of the Python that this code runs in, if it does.
static OWN_PYTHON: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the package folders of the Python that has loaded this code. Its environment need not be active.
pub fn search_python_packages(folders: Vec<PathBuf>) {
    OWN_PYTHON.get_or_init(|| folders);
}

/// The folders that may hold CUDA, best first, each with how it was found.
fn roots() -> Vec<(&'static str, PathBuf)> {
    let mut roots = Vec::new();
    let mut add = |origin, dirs: Vec<PathBuf>| roots.extend(dirs.into_iter().map(|dir| (origin, dir)));
    let prefix_of = |program: &Path| program.ancestors().nth(2).map(Path::to_owned);
    let prefixes_of = |program: Option<PathBuf>| -> Vec<PathBuf> {
        let resolved = program.as_ref().and_then(|path| path.canonicalize().ok());
        program.iter().chain(&resolved).filter_map(|path| prefix_of(path)).collect()
    };
    let home = etcetera::choose_base_strategy().ok();

    for name in ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"] {
        add(name, variable(name).into_iter().collect());
    }
    add("this Python's packages", OWN_PYTHON.get().cloned().unwrap_or_default());
    add(
        "the virtual environment",
        variable("VIRTUAL_ENV").iter().flat_map(|dir| site_packages(dir)).collect(),
    );
    add("the toolkit of nvcc", prefixes_of(on_path("nvcc")));
    add("a toolkit", vec!["/usr/local/cuda".into(), "/opt/cuda".into(), "/usr/lib/cuda".into()]);
    add("a toolkit", children(Path::new("/usr/local"), "cuda-"));
    add("scripts/fetch-nvrtc", home.iter().map(|home| home.data_dir().join("graphlaunch/cuda")).collect());

    let mut pythons = prefixes_of(env::current_exe().ok());
    pythons.extend(prefixes_of(on_path("python3")));
    pythons.extend(variable("CONDA_PREFIX"));
    pythons.extend(variable("PYTHONUSERBASE").or_else(|| Some(home?.home_dir().join(".local"))));
    pythons.extend(["/usr/local".into(), "/usr".into()]);
    add("pip's packages", pythons.iter().flat_map(|prefix| site_packages(prefix)).collect());
    add("PYTHONPATH", path_list("PYTHONPATH"));
    add("LD_LIBRARY_PATH", path_list("LD_LIBRARY_PATH"));
    add("the system's libraries", vec!["/usr".into(), "/usr/local".into()]);
    add("the loader's path", loader_dirs());
    roots
}

/// The copies of `libSTEM.so` in every layout that `root` may have, newest first within a layout.
fn libraries_under(root: &Path, stem: &str) -> Vec<PathBuf> {
    let arch = env::consts::ARCH;
    let layouts = format!(
        ". lib64 lib targets/{arch}-linux/lib targets/sbsa-linux/lib lib/{arch}-linux-gnu extras/CUPTI/lib64 \
         nvidia/cu13/lib nvidia/cuda_{stem}/lib cu13/lib cuda_{stem}/lib"
    );
    let mut files: Vec<_> = layouts
        .split(' ')
        .flat_map(|layout| children(&root.join(layout), &format!("lib{stem}.so")))
        .collect();
    files.retain(|file| file.is_file());
    files.iter().map(|file| file.components().collect()).collect()
}

fn site_packages(prefix: &Path) -> Vec<PathBuf> {
    let pythons = ["lib", "lib64"].into_iter().flat_map(|lib| children(&prefix.join(lib), "python3"));
    pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]).collect()
}

/// The folders in the loader's configuration.
fn loader_dirs() -> Vec<PathBuf> {
    let files = children(Path::new("/etc/ld.so.conf.d"), "").into_iter().chain(["/etc/ld.so.conf".into()]);
    let text = files.filter_map(|file| std::fs::read_to_string(file).ok()).collect::<Vec<_>>().join("\n");
    text.lines().map(str::trim).filter(|line| line.starts_with('/')).map(PathBuf::from).collect()
}

/// python3's own account of its packages, for when it is a shim such as pyenv's.
fn python_path() -> &'static [PathBuf] {
    static PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| {
        let script = "import sys; print(*sys.path, sep='\\n')";
        let output = Command::new("python3").args(["-c", script]).stdin(Stdio::null()).output();
        let text =
            output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
        text.lines().filter(|line| line.starts_with('/')).map(PathBuf::from).collect()
    })
}

/// The entries of `dir` whose names start with `prefix`, highest version first.
fn children(dir: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by_cached_key(|path| (std::cmp::Reverse(numbers(path)), path.clone()));
    paths
}

/// The numbers in a file's name.
fn numbers(path: &Path) -> Vec<u32> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn path_list(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|dir| dir.is_absolute()).collect()
}

fn on_path(program: &str) -> Option<PathBuf> {
    path_list("PATH").into_iter().map(|dir| dir.join(program)).find(|path| path.is_file())
}
