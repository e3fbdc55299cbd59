//! Compiles the helper, which the crate embeds since a library cannot install files.

use std::path::PathBuf;

fn main() {
    println!("cargo::rerun-if-changed=native");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).warnings(true).get_compiler();
    let mut command = compiler.to_command();
    command.args(["-std=gnu11", "-D_GNU_SOURCE", "-s", "-shared", "native/helper.c", "-ldl", "-o"]);
    let status = command.arg(out.join("helper.so")).status().expect("the C compiler should start");
    assert!(status.success(), "the C compiler could not build native/helper.c");
}
