//! Compiles the two native parts, which the crate embeds since `cargo install` installs only programs.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=native");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).warnings(true).get_compiler();
    for (output, arguments) in [
        (
            "libtracer.so",
            &["-shared", "-fvisibility=hidden", "native/inject.c", "native/nvtx.c", "native/records.c"][..],
        ),
        ("calibrate", &["native/calibrate.c"]),
    ] {
        let mut command = compiler.to_command();
        command.args(["-std=gnu11", "-D_GNU_SOURCE", "-s"]).args(arguments).args(["-pthread", "-ldl", "-o"]);
        let status = command.arg(out.join(output)).status().expect("the C compiler should start");
        assert!(status.success(), "the C compiler could not build {output}");
    }
}
