use graphlaunch::{Device, Kernel, Mode, Module, Options, SimulatorOptions, Source};

/// Makes a module of two tests of each function: one on the simulator, one on a GPU.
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
