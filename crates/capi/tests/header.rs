//! The header is checked in, so that using the library needs no generator.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let bindings =
        cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate();
    let (mut generated, header) = (Vec::new(), folder.join("include/graphlaunch.h"));
    bindings.unwrap().write(&mut generated);
    if std::env::var_os("GRAPHLAUNCH_WRITE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == generated, "run `make header`");
}
