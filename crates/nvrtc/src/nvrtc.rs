//! The route through NVRTC.

use std::cell::OnceCell;
use std::io;
use std::path::Path;
use std::rc::Rc;

use crate::library::{Job, Library};
use crate::scratch::Scratch;
use crate::sources::Sources;
use crate::text::labelled;
use crate::toolchain::{Built, Failure, Goal, Toolchain};
use crate::{Error, Installation, headers};

#[derive(Clone)]
pub(crate) struct Nvrtc<'a> {
    library: &'static Library,
    installation: &'a Installation,
    /// The highest that both the device and this NVRTC have.
    pub architecture: u32,
    pub sources: Sources,
    /// Options beyond the user's.
    pub extra: Vec<&'static str>,
    stand_ins: Rc<OnceCell<io::Result<Scratch>>>,
}

impl<'a> Nvrtc<'a> {
    pub fn new(installation: &'a Installation, sources: Sources, device: u32) -> Result<Self, Error> {
        let library = Library::open(&installation.path)?;
        let known = library.architectures();
        let Some(architecture) = known.iter().copied().filter(|&known| known <= device).max() else {
            let oldest = known.iter().min().unwrap_or(&0);
            return Err(Error::Tool {
                tool: installation.path.display().to_string(),
                reason: format!("it compiles for sm_{oldest} and later, not sm_{device}; use an older NVRTC"),
            });
        };
        Ok(Self { library, installation, architecture, sources, extra: Vec::new(), stand_ins: Rc::default() })
    }

    /// The folder of stand-in headers, written when first needed.
    fn stand_ins(&self) -> Result<&Path, Error> {
        self.stand_ins.get_or_init(headers::unpack).as_ref().map(Scratch::path).map_err(Error::no_scratch)
    }
}

impl Toolchain for Nvrtc<'_> {
    fn build(&self, appendix: &str, kernels: &[String], goal: Goal) -> Result<Built, Failure> {
        let mut options = self.sources.options.common(self.architecture, goal != Goal::Module);
        options.extend(self.extra.iter().map(|&option| option.into()));
        let main = self.sources.main();
        if main.text.contains("include") || options.iter().any(|word| word.starts_with("--pre-include")) {
            // A header of the user's own, say a `memory.h`, comes before a stand-in. The system's and CUDA's come after.
            let is_system = |dir: &str| {
                dir.starts_with("/usr/include") || Path::new(dir).join("driver_types.h").is_file()
            };
            let first_system = options.iter().position(|word| word.strip_prefix("-I").is_some_and(is_system));
            options
                .insert(first_system.unwrap_or(options.len()), format!("-I{}", self.stand_ins()?.display()));
        }
        options.extend(self.installation.include_dirs.iter().map(|dir| format!("-I{}", dir.display())));
        if goal == Goal::Symbols && self.installation.version >= (13, 0) {
            options.push("--fdevice-syntax-only".into());
        }

        let text = labelled(&main.label, &main.text) + appendix;
        self.library.run(&Job { path: &main.path, text: &text, options: &options, kernels })
    }
}
