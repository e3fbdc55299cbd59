use graphlaunch::{Device, Kernel, Mode, Module, Options, SimulatorOptions, Source};

/// Makes a module of two tests of each function: one on the simulator, one on a GPU or the test driver.
macro_rules! on_both_devices {
    ($(fn $name:ident($device:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn test($device: &graphlaunch::Device) -> graphlaunch::Result<()> {
                $body
                Ok(())
            }

            #[test]
            fn cpu() {
                test(&crate::support::simulator()).unwrap();
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                test(&crate::support::gpu()).unwrap();
            }
        }
    )*};
}

/// Records a launch of one of the tests' kernels.
macro_rules! launch {
    ($graph:expr, $launch:expr, $arguments:expr) => {{
        let (launch, arguments) = ($launch, $arguments);
        // SAFETY: the tests' kernels stay inside their arguments, or run on the simulator, which checks.
        unsafe { $graph.launch(launch, arguments) }
    }};
}

pub fn simulator() -> Device {
    Device::cpu_with(SimulatorOptions::new().threads(1)).unwrap()
}

pub fn gpu() -> Device {
    Device::cuda(0).unwrap()
}

/// Whether the simulator runs its kernels, directly or behind the test driver, so that work must be small.
pub fn is_simulated(device: &Device) -> bool {
    device.is_simulator() || device.name() == "graphlaunch test driver"
}

/// A cubin for the GPU, from nvcc. The test driver cannot run machine code, so there its own linker makes one.
pub fn cubin(device: &Device, text: &str) -> Vec<u8> {
    use cudarc::driver::{CudaContext, sys};

    if !is_simulated(device) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("k.cu"), text).unwrap();
        let mut nvcc = std::process::Command::new("nvcc");
        assert!(
            nvcc.args(["-cubin", "-arch=native", "k.cu"]).current_dir(&folder).status().unwrap().success()
        );
        return std::fs::read(folder.path().join("k.cubin")).unwrap();
    }
    let (_current, none) = (CudaContext::new(0).unwrap(), std::ptr::null_mut::<()>());
    let (mut ptx, kind) =
        (cudarc::nvrtc::compile_ptx(text).unwrap().to_src() + "\0", sys::CUjitInputType::CU_JIT_INPUT_PTX);
    let (mut link, mut start, mut size, name) = (none.cast(), none.cast(), 0, c"k.ptx".as_ptr());
    // SAFETY: there are no options, the text is terminated, and the cubin is copied before the link goes.
    unsafe {
        sys::cuLinkCreate_v2(0, none.cast(), none.cast(), &mut link).result().unwrap();
        sys::cuLinkAddData_v2(
            link,
            kind,
            ptx.as_mut_ptr().cast(),
            ptx.len(),
            name,
            0,
            none.cast(),
            none.cast(),
        )
        .result()
        .unwrap();
        sys::cuLinkComplete(link, &mut start, &mut size).result().unwrap();
        let cubin = std::slice::from_raw_parts(start.cast::<u8>(), size).to_vec();
        sys::cuLinkDestroy(link).result().unwrap();
        cubin
    }
}

pub fn load(device: &Device, text: &str) -> Module {
    device.load(Source::cuda("test.cu", text)).unwrap()
}

/// One of the kernels in `common.cu`.
pub fn common(device: &Device, name: &str) -> Kernel {
    device.load(Source::cuda("common.cu", include_str!("common.cu"))).unwrap().kernel(name).unwrap()
}

/// Each mode, cold and built ahead.
pub fn all_forms() -> Vec<Options> {
    let modes = [Mode::Plain, Mode::Graph, Mode::Auto].map(|mode| Options::new().mode(mode));
    modes.into_iter().chain([Options::new().wait(true)]).collect()
}

#[track_caller]
pub fn assert_mentions(text: impl std::fmt::Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
