//! Parses PTX, finds its effects, rewrites it, and has the simulator decode it. Nothing is run.

#![no_main]

use graphlaunch_ptx::{Module, ParamWord, add_guarded_twins, effects};
use graphlaunch_runtime::backend::{Backend, Image};
use graphlaunch_sim::Simulator;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::parse(text) else { return };
    for entry in module.entries() {
        let wide = entry.params.iter().enumerate().filter(|(_, param)| param.ty.ends_with("64"));
        let pointers: Vec<_> = wide.map(|(param, _)| ParamWord { param, offset: 0 }).collect();
        assert_eq!(effects(&module, &entry.name, &pointers).pointers.len(), pointers.len());
    }
    let relaxed = add_guarded_twins(&module, text);
    let rewritten = Module::parse(&relaxed.ptx).expect("rewritten PTX parses");
    if let Ok(loaded) = Simulator::default().load("fuzz.ptx", Image::Ptx(&relaxed.ptx)) {
        rewritten.entries().for_each(|entry| drop(loaded.clone().function(&entry.name)));
    }
});
