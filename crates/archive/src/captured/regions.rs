//! What the addresses of a process are, as far as saving needs to know.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::captured::{Located, WINDOW};

/// Addresses that are one thing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// The addresses.
    pub range: Range<u64>,
    /// What they are.
    pub kind: Kind,
    /// What messages call it.
    pub label: Arc<str>,
}

/// What a region is, and so what saving does with a pointer into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The graph's buffer with this number.
    Buffer(usize),
    /// The module variable with this number.
    Variable(usize),
    /// Memory with a value to save.
    Data {
        /// Whether its type could hold addresses, so that it must be searched for them.
        may_hold_addresses: bool,
        /// Whether it is known that no run changes it.
        is_constant: bool,
    },
    /// Memory that each run writes before it reads.
    Scratch,
    /// Memory that its allocator has not given to anybody.
    Free,
    /// Memory that a file cannot stand for.
    Foreign,
}

/// A map of the address space: the regions that the caller described, and the driver for any other address.
pub struct AddressMap<'a> {
    /// The first that holds an address counts.
    known: Vec<Region>,
    driver: Box<dyn Fn(u64) -> Option<Located> + 'a>,
    found: RefCell<HashMap<u64, Option<Region>>>,
}

/// Whether `word` is in the range that GPUs use for addresses.
fn may_be_address(word: u64) -> bool {
    (WINDOW..1 << 57).contains(&word)
}

impl<'a> AddressMap<'a> {
    /// `driver` says what an address is that none of the `known` regions holds.
    pub fn new(known: Vec<Region>, driver: impl Fn(u64) -> Option<Located> + 'a) -> Self {
        Self { known, driver: Box::new(driver), found: RefCell::default() }
    }

    /// The regions that were described.
    pub fn known(&self) -> &[Region] {
        &self.known
    }

    /// The region that holds `address`, if it is an address at all.
    pub fn find(&self, address: u64) -> Option<Region> {
        if !may_be_address(address) {
            return None;
        }
        self.found.borrow_mut().entry(address).or_insert_with(|| self.look_up(address)).clone()
    }

    fn look_up(&self, address: u64) -> Option<Region> {
        let known = self.known.iter().find(|region| region.range.contains(&address));
        known.cloned().or_else(|| {
            let foreign = |label: &str| Region {
                range: address..address + 1,
                kind: Kind::Foreign,
                label: label.into(),
            };
            Some(match (self.driver)(address)? {
                Located::Device(range) => Region {
                    label: format!("an allocation of {} bytes that is not a buffer", range.end - range.start)
                        .into(),
                    range,
                    kind: Kind::Data { may_hold_addresses: true, is_constant: false },
                },
                Located::Pinned => foreign("pinned host memory that is not one of the graph's buffers"),
                Located::Managed => foreign("managed memory"),
                Located::OtherDevice => foreign("another GPU's memory"),
            })
        })
    }

    /// The first address among the aligned words of `contents`: its offset, and what it points into.
    pub fn stored_address(&self, contents: &[u8]) -> Option<(usize, Region)> {
        // Pairs of small integers are common in data, and Linux puts GPU memory far above the addresses that
        // they resemble.
        let words = contents.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).enumerate();
        words.filter(|(_, word)| (1 << 44..1 << 48).contains(word)).find_map(|(index, word)| {
            // Free memory is not here: what points to it is stale.
            let region = (self.driver)(word)
                .and_then(|_| self.look_up(word))
                .filter(|region| region.kind != Kind::Free)?;
            Some((8 * index, region))
        })
    }
}
