//! CUDA sources that state what is expected of their kernels, compiled once for all tests.
//!
//! A line `//: NAME EFFECTS` gives `r`, `w`, `rw` or `-` for each pointer among the parameters, then
//! `variable=use` for each of the source's own variables that is used, then `prints` if it does. A
//! line `//: NAME unknown: WORDS` gives words of the reason instead.

use std::sync::LazyLock;

use graphlaunch_nvrtc::{Compiled, Request, Type, compile};
use graphlaunch_ptx::{Module, ParamWord};

pub static ORDINARY: LazyLock<Source> =
    LazyLock::new(|| Source::new("ordinary.cu", include_str!("ordinary.cu"), &[], 80));
pub static COLLECTIVES: LazyLock<Source> =
    LazyLock::new(|| Source::new("collectives.cu", include_str!("collectives.cu"), &[], 90));
pub static TRICKY: LazyLock<Source> =
    LazyLock::new(|| Source::new("tricky.cu", include_str!("tricky.cu"), &[], 90));
pub static TRICKY_DEBUG: LazyLock<Source> =
    LazyLock::new(|| Source::new("tricky.cu", include_str!("tricky.cu"), &["-G"], 90));

pub struct Source {
    pub text: &'static str,
    pub compiled: Compiled,
    pub module: Module,
}

impl Source {
    fn new(name: &str, text: &'static str, options: &[&str], architecture: u32) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        let request =
            Request { name: name.into(), text: text.into(), options, architecture, ..Request::default() };
        let compiled = compile(&request).unwrap_or_else(|error| panic!("{error}"));
        Self { text, module: Module::parse(&compiled.ptx).unwrap(), compiled }
    }

    /// Each kernel with what is expected of it.
    pub fn expectations(&self) -> Vec<(&'static str, &'static str)> {
        let lines = self.text.lines().filter_map(|line| line.strip_prefix("//: ")?.split_once(' '));
        let expectations: Vec<_> = lines.collect();
        assert_eq!(expectations.len(), self.text.matches("\nKERNEL ").count());
        expectations
    }

    /// The words of a kernel's parameters that are declared as pointers.
    pub fn pointers(&self, kernel: &str) -> Vec<ParamWord> {
        let signature = self.compiled.kernels.iter().find(|k| k.symbol == kernel).unwrap();
        let mut words = Vec::new();
        for (param, ty) in signature.params.as_ref().unwrap().iter().enumerate() {
            let fields = match ty {
                Type::Struct { fields, .. } => fields.clone().unwrap(),
                _ => vec![(0, ty.clone())],
            };
            let pointers = fields.iter().filter(|(_, ty)| matches!(ty, Type::Pointer { .. }));
            words.extend(pointers.map(|&(offset, _)| ParamWord { param, offset }));
        }
        words
    }
}
