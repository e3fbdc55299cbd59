//! Stores each module so that as many GPUs as possible can load it.

use graphlaunch_archive::container::CodeKind;
use graphlaunch_archive::manifest::{Image, Module};
use graphlaunch_nvrtc::MUST_ASSEMBLE;
use graphlaunch_ptx::Module as Ptx;

use super::Saver;
use crate::code::{Content, ModuleCode, Target};
use crate::{Error, Result};

/// The architectures to try, lowest first. They are those that brought new instructions.
const ARCHITECTURES: [u32; 11] = [50, 53, 60, 61, 70, 75, 80, 86, 89, 90, 100];

/// Whether a variable is a string or a table of the compiler's, which never changes.
pub(crate) fn is_compilers_own(symbol: &str) -> bool {
    ["$str", "__cudart_", "__unnamed_", "__const_$"].iter().any(|start| symbol.starts_with(start))
}

impl Saver<'_> {
    pub(super) fn write_modules(&mut self) -> Result<()> {
        for (module, _) in &self.modules {
            let mut images = Vec::new();
            if let Content::Cubin(bytes) = &module.source.content {
                let code = self.writer.code(CodeKind::Cubin, bytes).map_err(Error::archive)?;
                images.push(Image { kind: CodeKind::Cubin, architecture: cubin_architecture(bytes), code });
            }
            for text in texts(module) {
                let architecture = Target::of(&text).map_or(0, |target| target.architecture);
                let code = self.writer.code(CodeKind::Ptx, text.as_bytes()).map_err(Error::archive)?;
                images.push(Image { kind: CodeKind::Ptx, architecture, code });
            }
            self.manifest.modules.push(Module { name: (&module.source.name).into(), images });
        }
        Ok(())
    }
}

/// The number in the ELF header's flags, which moved up a byte with version 8 of the ABI.
fn cubin_architecture(bytes: &[u8]) -> u32 {
    let flags = 48 + usize::from(bytes.get(8).is_some_and(|version| *version >= 8));
    bytes.get(flags).copied().unwrap_or_default().into()
}

/// The PTX for the lowest architecture, followed by the PTX for this device if that differs. Only the latter is
/// sure to give the same bits as the source does here.
fn texts(module: &ModuleCode) -> Vec<String> {
    let Some(own) = module.written_ptx.as_deref() else { return Vec::new() };
    if !module.source.stored_ptx.is_empty() {
        return module.source.stored_ptx.to_vec();
    }
    match lowest(module, own) {
        Some((lowest, true)) if Target::strip(&lowest) == Target::strip(own) => vec![lowest],
        lowest => lowest.into_iter().map(|(lowest, _)| lowest).chain([own.into()]).collect(),
    }
}

/// With whether it is known to assemble for that architecture.
fn lowest(module: &ModuleCode, own: &str) -> Option<(String, bool)> {
    let Content::Cuda(text) = &module.source.content else { return None };
    let (profile, written) = (module.device.profile(), module.ptx.as_ref().ok()?);
    let compile = |architecture, assembles: bool| {
        let mut request = module.source.request(text, architecture, profile.driver_version);
        request.options.extend(assembles.then(|| MUST_ASSEMBLE.into()));
        graphlaunch_nvrtc::compile(&request)
            .ok()
            .map(|compiled| compiled.ptx.trim_end_matches('\0').to_owned())
    };
    // Otherwise a header has changed since the module was loaded.
    compile(profile.architecture, false).filter(|again| again == own)?;
    let below = Target::of(own)?.architecture;
    let search = |assembles| {
        let lower = ARCHITECTURES.into_iter().take_while(|architecture| *architecture < below);
        let mut found = lower.filter_map(|architecture| compile(architecture, assembles));
        found.find(|ptx| Ptx::parse(ptx).is_ok_and(|ptx| can_stand_in(&ptx, written)))
    };
    match search(true) {
        Some(lowest) => Some((lowest, true)),
        None if compile(profile.architecture, true).is_some() => None,
        // Only nvcc can compile it.
        None => search(false).map(|lowest| (lowest, false)),
    }
}

/// Whether `other` has all the kernels and variables of `own`, in the same sizes.
fn can_stand_in(other: &Ptx, own: &Ptx) -> bool {
    let sizes =
        |entry: &graphlaunch_ptx::Function| entry.params.iter().map(|param| param.size).collect::<Vec<_>>();
    let mut variables = own.variables.iter().filter(|variable| !is_compilers_own(&variable.name));
    own.entries().all(|entry| other.function(&entry.name).is_some_and(|found| sizes(found) == sizes(entry)))
        && variables
            .all(|variable| other.variable(&variable.name).is_some_and(|found| found.size == variable.size))
}
