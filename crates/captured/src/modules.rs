//! Finds the cubin and the variables of each module that captured steps use.

use std::sync::Arc;

use graphlaunch_archive::captured::relocate::title;
use graphlaunch_cuda::{Collector, CubinVariable, Gpu, inspect_cubin};
use graphlaunch_ir::captured::Kernel;

use crate::{Error, LoadedCaptures, Result};

/// Starts to collect the cubins that the process loads or launches.
pub fn start_collector() -> Result<Collector> {
    Ok(Collector::start(graphlaunch_nvrtc::find_cupti)?)
}

/// A module that captured kernels are in.
pub struct Module {
    /// Its `CUmodule`.
    pub handle: usize,
    /// Its machine code.
    pub cubin: Arc<[u8]>,
}

/// The modules of `kernels`, in the order of their first use.
///
/// # Safety
/// The kernels must be alive.
pub unsafe fn modules(gpu: &Gpu, kernels: &[&Kernel], loaded: &[Arc<LoadedCaptures>]) -> Result<Vec<Module>> {
    let mut groups: Vec<Vec<&Kernel>> = Vec::new();
    for kernel in kernels {
        match groups.iter_mut().find(|group| group[0].module == kernel.module) {
            Some(group) => group.push(kernel),
            None => groups.push(vec![kernel]),
        }
    }
    let ours =
        |group: &Vec<&Kernel>| loaded.iter().find_map(|loaded| loaded.cubin(group[0].module)).map(Arc::from);
    let mut cubins: Vec<Option<Arc<[u8]>>> = groups.iter().map(ours).collect();
    if cubins.contains(&None) {
        let collector = start_collector()?;
        for (cubin, group) in cubins.iter_mut().zip(&groups).filter(|(cubin, _)| cubin.is_none()) {
            *cubin = group.iter().find_map(|kernel| collector.cubin_of(gpu, kernel));
        }
        let missed = cubins.iter_mut().zip(&groups).filter(|(cubin, _)| cubin.is_none());
        let (places, kernels): (Vec<_>, Vec<_>) = missed
            .filter_map(|(cubin, group)| Some((cubin, *group.iter().find(|kernel| kernel.in_library != 0)?)))
            .unzip();
        if !kernels.is_empty() {
            // SAFETY: the caller vouches for the kernels.
            let reloaded = unsafe { collector.reload(gpu, &kernels) }?;
            places.into_iter().zip(reloaded).for_each(|(place, cubin)| *place = cubin);
        }
    }
    let module = |(cubin, group): (Option<Arc<[u8]>>, &Vec<&Kernel>)| {
        let name = title(group[0]);
        let cubin = cubin.ok_or_else(|| {
            Error::Input(format!(
                "the code of the captured kernel {name} was loaded while nothing collected it; \
                 start a `KernelCollector` before its module is loaded, and keep that until the graph is saved"
            ))
        })?;
        let held = inspect_cubin(&format!("the code of {name}"), &cubin)?.kernels;
        match group.iter().find(|kernel| !held.contains(&kernel.symbol)) {
            Some(kernel) => {
                Err(Error::Other(format!("the cubin that CUPTI gave for {} does not hold it", title(kernel))))
            }
            None => Ok(Module { handle: group[0].module, cubin }),
        }
    };
    cubins.into_iter().zip(&groups).map(module).collect()
}

/// Whether a variable holds something else `now` than loading its cubin would give it.
pub fn has_changed(variable: &CubinVariable<'_>, now: &[u8]) -> bool {
    let is_linked = |offset: usize| variable.linked.iter().any(|range| range.contains(&(offset as u64)));
    now.iter().enumerate().any(|(offset, byte)| {
        *byte != variable.initial.get(offset).copied().unwrap_or(0) && !is_linked(offset)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_has_changed_unless_only_its_linked_addresses_differ() {
        const ADDRESS: u64 = 0x7f12_3f60_1000;
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let linked = std::iter::once(0..8).collect();
        let variable = CubinVariable { symbol: "table", bytes: 16, initial: &words(&[0, 5]), linked };
        assert!(!has_changed(&variable, &words(&[ADDRESS, 5])));
        assert!(has_changed(&variable, &words(&[ADDRESS, 0])));
        let zeros = CubinVariable { initial: &[], linked: Vec::new(), ..variable };
        assert_eq!([0, 1].map(|word| has_changed(&zeros, &words(&[0, word]))), [false, true]);
    }
}
