//! Saves several graphs as the entries of one archive.
//!
//! They are saved as one graph that calls each of them, so that their code and memory are stored once. The manifest
//! then lists the called graphs in place of that one.

use std::path::Path;

use graphlaunch_archive::manifest::{Entry, Op, VERSION, Variant};

use super::{Callable, Saver, blame, save};
use crate::{Error, Graph, Result, SaveOptions};

/// One of an entry's graphs.
pub struct EntryGraph {
    /// The entry's name. Its graphs must differ in the shapes of their inputs.
    pub entry: String,
    /// Its steps, which hold no formula.
    pub graph: Graph,
    /// Its inputs and outputs.
    pub ports: SaveOptions,
}

/// Saves `graphs`, which are of one device, as a file of version 2. `shared` has the options that concern all of them.
pub fn save_entries(graphs: &[EntryGraph], shared: &SaveOptions, path: &Path) -> Result<()> {
    let saving = || {
        let first = graphs.first().ok_or_else(|| Error::input("it would have no entry"))?;
        let (mut whole, mut options, mut callables) =
            (Graph::new(first.graph.device()), shared.clone(), Vec::new());
        // The variants of an entry stand together in the file.
        let mut graphs: Vec<_> = graphs
            .iter()
            .map(|one| (graphs.iter().position(|known| known.entry == one.entry), one))
            .collect();
        graphs.sort_by_key(|(first, _)| *first);
        for (_, EntryGraph { entry, graph, ports }) in graphs {
            whole.call(graph)?;
            let names =
                ports.ports(graph).map_err(|error| error.within(format_args!("the entry `{entry}`")))?;
            callables.push(Callable { entry: Some(entry), graph, names, examples: &ports.examples });
            options.absorb(ports);
        }
        if whole.resources.has_formulas {
            return Err(Error::input("an archive with entries cannot hold formulas"));
        }
        let ports: Vec<_> = callables.iter().flat_map(|callable| callable.names.clone()).collect();
        save(&whole, &callables, &SaveOptions::other_buffers(&whole, &ports), &options, path)
    };
    saving().map_err(blame(path))
}

impl Saver<'_> {
    /// Replaces the graph that was added last, which calls each of `callables`, by entries.
    pub(super) fn list_entries(&mut self, callables: &[Callable<'_>]) {
        let calls = self.manifest.graphs.pop().unwrap_or_default();
        for (call, callable) in calls.iter().zip(callables) {
            let (Op::Call(graph), Some(name)) = (&call.op, callable.entry) else {
                unreachable!("each step calls an entry")
            };
            let variant = Variant { graph: *graph, names: self.names(&callable.names) };
            match self.manifest.entries.last_mut().filter(|last| &*last.name == name) {
                Some(entry) => entry.variants.push(variant),
                None => self.manifest.entries.push(Entry { name: name.into(), variants: vec![variant] }),
            }
        }
        (self.manifest.version, self.manifest.main) = (VERSION, None);
    }
}
