//! Archives: what they carry, what they refuse to, and damaged ones.

mod damaged;
pub mod editing;
mod refusals;
mod round_trips;
mod version1;
mod version2;

use graphlaunch::{Archive, Device, Element, Graph, LoadedPlan, Result, SaveOptions};

/// The bytes of the archive that `save` writes to the path that it is given.
pub fn bytes_of(save: impl FnOnce(&std::path::Path) -> Result<()>) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("test.glaunch");
    let saved = save(&path);
    assert_eq!(std::fs::read_dir(&folder)?.count(), usize::from(saved.is_ok()), "a draft is left");
    saved.and_then(|()| Ok(std::fs::read(path)?))
}

pub fn load(bytes: Vec<u8>, device: &Device) -> Result<LoadedPlan> {
    // SAFETY: the tests' archives are of graphs whose kernels stay inside their arguments.
    unsafe { Archive::from_bytes(bytes)?.load(device) }
}

/// `graph`, saved and loaded on its own device, where it has other addresses.
pub fn reloaded(graph: &Graph, options: &SaveOptions) -> Result<LoadedPlan> {
    load(bytes_of(|path| graph.save_with(path, options))?, graph.device())
}

pub fn values<T: Element>(loaded: &LoadedPlan, name: &str) -> Result<Vec<T>> {
    loaded.buffer(name)?.typed::<T>()?.to_vec()
}
