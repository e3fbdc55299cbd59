//! From a request to PTX and signatures.

use crate::library::{Job, Library};
use crate::toolchain::{Built, Failure, Goal, Toolchain};
use crate::{Compiled, Error, Installation, KernelSignature, Request, locate, names, signature, text};

/// Compiles a source. Any number of threads may call this at once.
pub fn compile(request: &Request) -> Result<Compiled, Error> {
    let installation = locate::find_for(request.driver_version, Some(request.architecture))?;
    let nvrtc = Nvrtc { library: Library::open(&installation.path)?, installation, request };
    let built = nvrtc.build("", &request.instances, Goal::Module).map_err(|failure| match failure {
        Failure::Refused(log) => Error::Compile { name: request.name.clone(), log },
        Failure::Broken(error) => error,
    })?;
    let symbols = names::entries(&built.ptx);
    let instances = |symbol: &str| -> Vec<&str> {
        request
            .instances
            .iter()
            .zip(&built.symbols)
            .filter(|(_, s)| *s == symbol)
            .map(|(i, _)| i.as_str())
            .collect()
    };
    let addresses: Vec<_> = symbols.iter().map(|s| signature::addresses(s, &instances(s), &[])).collect();
    let kernels =
        symbols.iter().zip(signature::probe(&nvrtc, &addresses)).map(|(&symbol, params)| KernelSignature {
            symbol: symbol.into(),
            names: names::spellings(symbol, instances(symbol).into_iter()),
            params,
        });
    Ok(Compiled { kernels: kernels.collect(), ptx: built.ptx.clone(), notes: Vec::new() })
}

struct Nvrtc<'a> {
    library: &'static Library,
    installation: Installation,
    request: &'a Request,
}

impl Toolchain for Nvrtc<'_> {
    fn build(&self, appendix: &str, kernels: &[String], goal: Goal) -> Result<Built, Failure> {
        let request = self.request;
        let known = self.library.architectures().into_iter().filter(|&a| a <= request.architecture).max();
        let mut options = vec![format!("-arch=compute_{}", known.unwrap_or(75)), "-lineinfo".into()];
        options.extend(request.options.iter().cloned());
        options.extend(self.installation.include_dirs.iter().map(|dir| format!("-I{}", dir.display())));
        if goal == Goal::Symbols && self.installation.version >= (13, 0) {
            options.push("--fdevice-syntax-only".into());
        }
        let text = text::labelled(&request.name, &text::normalize(&request.text)) + appendix;
        let path = request.directory.clone().unwrap_or_default().join("source.cu");
        self.library.run(&Job { path: &path, text: &text, headers: &[], options: &options, kernels })
    }
}
