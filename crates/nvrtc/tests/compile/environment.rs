//! Finding the compiler, and the cache.

use std::fs;
use std::path::{Path, PathBuf};

use graphlaunch_nvrtc::{Request, cache_dir, find, find_cupti};

use crate::{compiled, isolated, request};

/// Lays out empty files: the search goes by names alone.
fn layout(files: &[&str]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for path in files.iter().map(|file| root.path().join(file)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
    }
    root
}

fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap().into()
}

#[test]
fn the_search_wants_headers_and_nothing_newer_than_the_driver() {
    let root = layout(&[
        "bare/lib64/libnvrtc.so.12.2.140",
        "conda/lib/libnvrtc.so.13.1.80",
        "conda/targets/x86_64-linux/include/cuda_fp16.h",
        "conda/targets/x86_64-linux/include/cccl/cub/version.cuh",
        "conda/targets/x86_64-linux/include/cccl/cuda/std/type_traits",
        "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.12.4",
        "venv/lib/python3.12/site-packages/nvidia/cuda_runtime/include/cuda_fp16.h",
        "venv/lib/python3.12/site-packages/nvidia/cuda_cccl/include/cub/version.cuh",
        "venv/lib/python3.12/site-packages/nvidia/cuda_cccl/include/cuda/std/type_traits",
        "bare/extras/CUPTI/lib64/libcupti.so.12",
    ]);
    let [bare, conda, venv] = ["bare", "conda", "venv"].map(|name| root.path().join(name));
    let unset = Path::new("");
    let variables = [
        ("GRAPHLAUNCH_NVRTC", unset),
        ("GRAPHLAUNCH_CUPTI", unset),
        ("CUDA_PATH", unset),
        ("CUDA_HOME", &bare),
        ("CONDA_PREFIX", &conda),
        ("VIRTUAL_ENV", &venv),
    ];
    isolated(&variables, || {
        let chosen = |driver| find(driver).map(|found| (found.version, found.origin)).unwrap();
        assert_eq!(chosen(None), ((13, 1), "CONDA_PREFIX"));
        assert_eq!(chosen(Some(13000)), ((12, 4), "the virtual environment"));
        assert!(find(Some(11000)).unwrap_err().to_string().contains("13.1 is newer than the driver"));
        assert!(find_cupti().unwrap().starts_with(variable("CUDA_HOME")));
    });
}

#[test]
fn a_named_cupti_is_taken_without_a_search() {
    let named = Path::new("/no/such/libcupti.so");
    isolated(&[("GRAPHLAUNCH_CUPTI", named)], || assert_eq!(find_cupti().as_deref(), Some(named)));
}

#[test]
fn a_wrong_variable_is_an_error() {
    isolated(&[("GRAPHLAUNCH_NVRTC", Path::new("/no/such/place"))], || {
        assert!(find(None).unwrap_err().to_string().contains("GRAPHLAUNCH_NVRTC is /no/such/place"));
    });
}

#[test]
fn the_cache_follows_options_and_included_files() {
    isolated(&[], || {
        let root = layout(&["first/other.h", "second/outer.h"]);
        let write = |name: &str, text: &str| fs::write(root.path().join(name), text).unwrap();
        let stores = |value: i32, define: &str| {
            let source = Request {
                directory: Some(root.path().into()),
                options: ["-Ifirst", "-I", "second", define].map(String::from).into(),
                ..request("#include <outer.h>\n__global__ void k(int* x) { *x = A + B; }")
            };
            assert!(compiled(&source).ptx.contains(&format!(", {value};")), "not {value}");
        };
        let entries = || fs::read_dir(cache_dir().unwrap().join("ptx")).unwrap().count();
        write("second/outer.h", "#include \"inner.h\"");
        write("second/inner.h", "#define A 100");
        stores(101, "-DB=1");
        stores(101, "-DB=1");
        assert_eq!(entries(), 1);
        stores(102, "-DB=2");
        write("second/inner.h", "#define A 200");
        stores(202, "-DB=2");
        write("first/outer.h", "#define A 300");
        stores(302, "-DB=2");

        write("first/outer.h", "#define NAME \"other.h\"\n#include NAME");
        for value in [400, 500] {
            write("first/other.h", &format!("#define A {value}"));
            stores(value + 2, "-DB=2");
        }
    });
}

#[test]
fn a_cache_hit_does_not_load_the_library() {
    let cache = tempfile::tempdir().unwrap();
    for already_cached in ["no", "yes"] {
        isolated(
            &[("GRAPHLAUNCH_CACHE_DIR", cache.path()), ("ALREADY_CACHED", already_cached.as_ref())],
            || {
                assert_eq!(compiled(&request("__global__ void k(int) {}")).kernels.len(), 1);
                let loaded = fs::read_to_string("/proc/self/maps").unwrap().contains("libnvrtc");
                assert_eq!(loaded, variable("ALREADY_CACHED") == Path::new("no"));
            },
        );
    }
}

#[test]
fn threads_compile_at_once_even_with_an_unwritable_cache() {
    isolated(&[("GRAPHLAUNCH_CACHE_DIR", Path::new("/dev/null/cache"))], || {
        std::thread::scope(|scope| {
            for name in ["a", "b", "c", "d"] {
                let source = request(&format!("__global__ void {name}() {{}}"));
                scope.spawn(move || assert_eq!(compiled(&source).kernels[0].names[0], name));
            }
        });
    });
}
