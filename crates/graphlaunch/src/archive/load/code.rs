//! Loads the modules, each from the image that suits the device best.

use graphlaunch_archive::container::CodeKind;
use graphlaunch_archive::manifest::{Generated, Image};
use graphlaunch_model::DeviceProfile;
use graphlaunch_nvrtc::KernelSignature;

use super::Loader;
use crate::archive::invalid_manifest;
use crate::code::{KernelCode, Target};
use crate::resources::{ChosenTiling, StoredKernels};
use crate::{Error, ErrorKind, Kernel, Module, Result, Source};

impl Loader {
    fn source(&self, position: usize) -> Result<Source> {
        let (module, profile) = (&self.manifest.modules[position], self.device.profile());
        let suits = |image: &&Image| match image.kind {
            CodeKind::Ptx => image.architecture <= profile.architecture,
            CodeKind::Cubin => {
                !profile.simulated
                    && image.architecture <= profile.architecture
                    && image.architecture / 10 == profile.architecture / 10
            }
        };
        let Some(best) = module.images.iter().filter(suits).max_by_key(|image| image.architecture) else {
            let Image { kind, architecture, .. } = module.images[0];
            let needs = if kind == CodeKind::Ptx { "or later" } else { "since it is a cubin" };
            let device = match profile.simulated {
                true => "the simulator".into(),
                false => format!("{}, which is sm_{}", profile.name, profile.architecture),
            };
            let message = format!("{} needs a GPU of sm_{architecture} {needs}, not {device}", module.name);
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let text = |image: &Image| {
            let bytes = self.archive.container.code(CodeKind::Ptx, &image.code).map_err(Error::archive)?;
            String::from_utf8(bytes)
                .map_err(|_| invalid_manifest(format_args!("{} is not text", module.name)))
        };
        if best.kind == CodeKind::Cubin {
            return Ok(Source::cubin(
                &module.name,
                self.archive.container.code(CodeKind::Cubin, &best.code).map_err(Error::archive)?,
            ));
        }
        let all = module.images.iter().filter(|image| image.kind == CodeKind::Ptx).map(text);
        let source = Source::ptx(&module.name, Target::fit(text(best)?, profile));
        Ok(Source { stored_ptx: all.collect::<Result<_>>()?, ..source })
    }

    pub(super) fn module(&mut self, position: usize) -> Result<Module> {
        if let Some(module) = &self.modules[position] {
            return Ok(module.clone());
        }
        let module = Module::load(&self.device, self.source(position)?)?;
        Ok(self.modules[position].insert(module).clone())
    }

    pub(super) fn kernel(&mut self, position: usize) -> Result<Kernel> {
        if let Some(kernel) = &self.kernels[position] {
            return Ok(kernel.clone());
        }
        let manifest = self.manifest.clone();
        let stored = &manifest.kernels[position];
        let signature = KernelSignature {
            symbol: stored.symbol.to_string(),
            names: vec![stored.name.to_string()],
            params: None,
        };
        let code = KernelCode::load(&self.module(stored.module)?.code, &signature)?;
        Ok(self.kernels[position].insert(Kernel::new(code)).clone())
    }

    pub(super) fn stored_kernels(&self, generated: &Generated) -> Result<StoredKernels> {
        let profile = DeviceProfile {
            name: generated.device.to_string(),
            multiprocessors: generated.multiprocessors,
            max_shared_per_block: generated.shared_bytes,
            ..self.device.profile().clone()
        };
        let first = self.manifest.parameters.iter().map(|parameter| &parameter.value);
        let values = generated.values.iter().chain(first.skip(generated.values.len()));
        let values = self.variables.parameters.iter().zip(values);
        let values = values.filter_map(|(var, value)| Some((*var, value.constant().ok()?)));
        let tilings = generated
            .tilings
            .iter()
            .map(|tiling| ChosenTiling { name: tiling.name.to_string(), timed: tiling.timed });
        let mut sources = Vec::new();
        for position in generated.modules.iter().collect::<std::collections::BTreeSet<_>>() {
            match self.source(*position) {
                // An older GPU can still compile the formulas itself.
                Err(error) if error.kind() == ErrorKind::Unavailable => {}
                source => sources.push(source?),
            }
        }
        Ok(StoredKernels::new(profile, values.collect(), tilings.collect(), sources))
    }
}
