//! Reading what nvcc really writes.

use std::process::Command;

use graphlaunch_ptx::{Module, lone_twin};

use super::fatbin::code_for;
use super::images::{Reach, reach};
use super::twin::keeps_bits;

const QUIET: &str = r#"extern "C" __global__ void k(float* x) { x[0] = x[1] * x[2] - x[3] * x[4]; }"#;

/// What nvcc makes of `source` with `options`.
fn compiled(source: &str, options: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.cu"), source).unwrap();
    let mut nvcc = Command::new("nvcc");
    assert!(
        nvcc.current_dir(&folder)
            .args(["k.cu", "-o", "out"])
            .args(options.split(' '))
            .status()
            .unwrap()
            .success()
    );
    std::fs::read(folder.path().join("out")).unwrap()
}

#[test]
#[ignore = "needs nvcc"]
fn the_code_for_a_gpu_is_found_however_it_is_packed_with_nvcc() {
    let fatbin = |packing| {
        compiled(QUIET, &format!("-fatbin -arch=sm_90 -Xfatbin=-compress-all --compress-mode={packing}"))
    };
    let image = fatbin("default");
    let code = code_for(&image, 90).unwrap();
    assert!(code.is_one_architecture && code.ptx.as_ref().unwrap().contains(".entry k"));
    for packing in ["none", "speed"] {
        assert_eq!(code_for(&fatbin(packing), 90).unwrap().cubins, code.cubins);
    }
    assert!(code_for(&image, 100).unwrap().cubins.is_empty() && code_for(&image, 80).is_none());

    for at in 4..image.len() {
        assert_eq!(code_for(&image[..at], 90), None);
        let mut damaged = image.clone();
        damaged[at] ^= 0x81;
        code_for(&damaged, 90).iter().for_each(|code| _ = reach(code));
    }
}

#[test]
#[ignore = "needs nvcc"]
fn printing_and_managed_variables_show_in_either_form_with_nvcc() {
    let loud = r#"__managed__ int m; __global__ void k() { printf("%d", m); }"#;
    for form in ["-cubin", "-ptx"] {
        let reach_of =
            |source| reach(&code_for(&compiled(source, &format!("{form} -arch=sm_90")), 90).unwrap());
        assert_eq!(reach_of(QUIET), Some(Reach::default()));
        assert_eq!(reach_of(loud), Some(Reach { prints: true, has_managed_variables: true }));
    }
}

#[test]
#[ignore = "needs nvcc"]
fn a_twin_is_refused_if_the_assemblers_could_round_differently_with_nvcc() {
    let linked = compiled(QUIET, "-cubin -arch=sm_90 -Xptxas=-c");
    for (options, is_promised) in [("-O3", true), ("-Xptxas=--fmad=false", false), ("--fmad=false", true)] {
        let code = code_for(&compiled(QUIET, &format!("-fatbin -arch=sm_90 {options}")), 90).unwrap();
        let text = code.ptx.as_deref().unwrap();
        let lone = lone_twin(&Module::parse(text).unwrap(), text, "k").unwrap();
        assert_eq!(keeps_bits("k", &code, false, &lone, &linked), is_promised, "{options}");
    }
}
