//! Where device code comes from.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphlaunch_nvrtc::Request;

use crate::{Error, Result};

/// Device code to load: CUDA C++, PTX or a cubin.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) name: String,
    pub(crate) content: Content,
    pub(crate) directory: Option<PathBuf>,
    pub(crate) options: Vec<String>,
    pub(crate) instances: Vec<String>,
    /// For PTX from an archive, its text for each architecture, to be saved again.
    pub(crate) stored_ptx: Arc<[String]>,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Cuda(String),
    Ptx(String),
    Cubin(Vec<u8>),
}

impl Source {
    fn new(name: &str, content: Content) -> Self {
        let (options, instances, stored_ptx) = Default::default();
        Self { name: name.into(), content, directory: None, options, instances, stored_ptx }
    }

    /// The text if this is PTX, and otherwise nothing.
    pub(crate) fn ptx_text(&self) -> &str {
        if let Content::Ptx(text) = &self.content { text } else { "" }
    }

    /// How to compile `text`, which is this source's.
    pub(crate) fn request(&self, text: &str, architecture: u32, driver_version: Option<u32>) -> Request {
        Request {
            name: self.name.clone(),
            text: text.into(),
            directory: self.directory.clone(),
            options: self.options.clone(),
            instances: self.instances.clone(),
            architecture,
            driver_version,
        }
    }

    /// Reads a file: PTX if it ends in `.ptx`, a cubin if it is one, and otherwise CUDA C++.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.display().to_string();
        let bytes =
            std::fs::read(path).map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        let ends_in = |ending: &str| path.extension().is_some_and(|found| found.eq_ignore_ascii_case(ending));
        let content = if ends_in("cubin") || bytes.starts_with(b"\x7fELF") {
            Content::Cubin(bytes)
        } else if ends_in("ptx") {
            Content::Ptx(graphlaunch_nvrtc::decode(&bytes))
        } else {
            Content::Cuda(graphlaunch_nvrtc::decode(&bytes))
        };
        let directory = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.into()));
        Ok(Self { directory, ..Self::new(&name, content) })
    }

    /// CUDA C++ text. `name` is for messages.
    pub fn cuda(name: &str, text: impl Into<String>) -> Self {
        Self::new(name, Content::Cuda(text.into()))
    }

    /// PTX text. `name` is for messages.
    pub fn ptx(name: &str, text: impl Into<String>) -> Self {
        Self::new(name, Content::Ptx(text.into()))
    }

    /// A cubin. `name` is for messages.
    pub fn cubin(name: &str, bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(name, Content::Cubin(bytes.into()))
    }

    /// Adds a compiler option, such as `-DBLOCK=16` or `--fmad=false`. A relative `-I` starts at the file.
    #[must_use]
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Compiles a template instance, such as `scale<float, 4>`, together with the rest.
    ///
    /// [`Module::kernel`](crate::Module::kernel) does this by itself unless the source has variables,
    /// which a second compilation would duplicate.
    #[must_use]
    pub fn instantiate(mut self, instance: impl Into<String>) -> Self {
        self.instances.push(instance.into());
        self
    }
}
