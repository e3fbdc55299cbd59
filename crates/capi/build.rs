//! Names the library as it is installed.

fn main() {
    // The interface only ever grows, so this number stays.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libgraphlaunch.so.1");
    println!("cargo::rerun-if-changed=build.rs");
}
