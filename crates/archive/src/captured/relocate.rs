//! Relocation: turns the addresses in captured nodes into offsets (`Place`s), and finds the memory that they
//! reach.
//!
//! Arguments are opaque, so this is a guess: a word is treated as a pointer if its value is a valid device
//! address.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::{self as ir, Attribute, EntityRef, captured};

use super::layout::Layout;
use super::regions::{AddressMap, Kind, Region};
use super::stored::{Launch, Node, Pitched, Place, Work};
use crate::manifest::Bytes;

/// A kernel's name for a message.
pub fn title(kernel: &captured::Kernel) -> String {
    graphlaunch_names::short(&graphlaunch_names::readable(&kernel.symbol))
}

/// Names the first node that no file can hold, wherever its memory is.
pub fn check_portable(graph: &captured::Graph) -> Result<(), String> {
    let allocates = |address: u64| {
        graph.work().any(|work| matches!(work, captured::Work::Allocate(range) if range.start == address))
    };
    // NCCL adds callbacks too, but naming those would hide the real cause from the user.
    let collective = graph.work().find_map(|work| match work {
        captured::Work::Launch(launch) => {
            let symbol = &launch.kernel.symbol;
            let library = [("nccl", "NCCL"), ("nvshmem", "NVSHMEM")]
                .into_iter()
                .find(|(prefix, _)| symbol.contains(prefix));
            library.map(|(_, name)| {
                format!(
                    "it launches {}, and {name} is tied to the processes that it connects",
                    title(&launch.kernel)
                )
            })
        }
        _ => None,
    });
    let other = || {
        graph.work().find_map(|work| match work {
            captured::Work::Copy { is_pageable: true, .. } => {
                Some("it copies to or from ordinary host memory, which a file cannot hold; copy the data into a buffer first".into())
            }
            captured::Work::Opaque(kind, _) => {
                Some(format!("it holds {}, which only this process can run", kind.description()))
            }
            captured::Work::Free(address) if !allocates(*address) => {
                Some("it frees memory that it did not allocate".into())
            }
            captured::Work::Launch(launch) if launch.attributes.get(Attribute::DeviceUpdatable).is_some() => {
                Some(format!("its launch of {} can be updated from the device", title(&launch.kernel)))
            }
            _ => None,
        })
    };
    collective.or_else(other).map_or(Ok(()), Err)
}

/// One step's nodes, whose private memory is still at its present addresses.
#[derive(Debug)]
pub struct Relocated {
    /// The nodes, with places for their addresses.
    pub nodes: Vec<Node>,
    /// The graph's buffers that it reaches without declaring them. They are numbered behind its operands.
    pub undeclared: Vec<usize>,
}

/// What the steps so far have used.
#[derive(Default)]
pub struct Reached {
    /// The kernels, in the file's order.
    pub kernels: Vec<Arc<captured::Kernel>>,
    /// The numbers that regions give to the variables, in the file's order.
    pub variables: Vec<usize>,
    /// Data and scratch, by their first and last addresses.
    pub memory: BTreeMap<(u64, u64), Region>,
    /// The words that were left as they are, though they may be pointers to what cannot be saved.
    pub doubts: Vec<String>,
}

fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|own| *own == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Reached {
    /// Relocates a step whose declared memory is at `operands`.
    pub fn step(
        &mut self,
        address_map: &AddressMap<'_>,
        graph: &captured::Graph,
        operands: &[Range<u64>],
    ) -> Result<Relocated, String> {
        let allocation = |work: &captured::Work| match work {
            captured::Work::Allocate(range) => Some(range.clone()),
            _ => None,
        };
        let allocations = graph.work().filter_map(allocation).collect();
        let mut step = Step { reached: self, address_map, operands, allocations, undeclared: Vec::new() };
        let relocate = |node: &ir::DagNode<captured::Work>| {
            let after = node
                .after
                .iter()
                .map(|edge| (edge.from.index(), edge.kind.port, edge.kind.dependency))
                .collect();
            Ok(Node { work: step.work(&node.work)?, after })
        };
        let nodes = graph.nodes.values().map(relocate).collect::<Result<_, String>>()?;
        Ok(Relocated { nodes, undeclared: step.undeclared })
    }

    /// The file's number for a variable.
    pub fn variable(&mut self, number: usize) -> usize {
        position_in(&mut self.variables, number)
    }

    /// The place of `address` in `region`, unless that is not private.
    pub fn private_place(&mut self, region: &Region, address: u64) -> Option<Place> {
        match region.kind {
            Kind::Variable(number) => {
                Some(Place::Variable(self.variable(number), address - region.range.start))
            }
            Kind::Data { .. } | Kind::Scratch => {
                self.memory.insert((region.range.start, region.range.end), region.clone());
                Some(Place::Memory(address))
            }
            Kind::Buffer(_) | Kind::Free | Kind::Foreign => None,
        }
    }

    /// The private memory whose value must be saved.
    pub fn data(&self) -> impl Iterator<Item = &Region> {
        self.memory.values().filter(|region| matches!(region.kind, Kind::Data { .. }))
    }

    /// Lays the private memory out, and moves `places` there.
    pub fn settle<'a>(&self, places: impl IntoIterator<Item = &'a mut Place>) -> Layout {
        let layout = Layout::of(self.memory.values().map(|region| region.range.clone()));
        for place in places {
            if let Place::Memory(address) = place {
                *address = layout.offset(*address);
            }
        }
        layout
    }
}

/// What an address is in.
enum Target {
    Operand(usize),
    Region(Region),
}

struct Step<'a> {
    reached: &'a mut Reached,
    address_map: &'a AddressMap<'a>,
    operands: &'a [Range<u64>],
    /// What its own allocation nodes give, which becomes scratch.
    allocations: Vec<Range<u64>>,
    undeclared: Vec<usize>,
}

impl Step<'_> {
    fn work(&mut self, work: &captured::Work) -> Result<Work, String> {
        Ok(match *work {
            captured::Work::Launch(ref launch) => Work::Launch(self.launch(launch)?),
            captured::Work::Copy { copy: copy @ ir::PitchedCopy { from, to, extent }, .. } => {
                let mut side = |side: ir::Pitched<u64>, doing| {
                    let at = self.span(side.address, copy.reach(&side), doing)?;
                    Ok::<_, String>(Pitched { at, pitch: side.pitch, rows: side.rows })
                };
                Work::Copy { from: side(from, "copies from")?, to: side(to, "copies to")?, extent }
            }
            captured::Work::Fill(fill @ ir::PitchedFill { to, pitch, value, width, extent }) => {
                let to = self.span(to, fill.reach(), "fills")?;
                Work::Fill { to, pitch, value, width, extent }
            }
            captured::Work::Join | captured::Work::Allocate(_) | captured::Work::Free(_) => Work::Empty,
            captured::Work::Opaque(kind, _) => return Err(format!("it holds {}", kind.description())),
            captured::Work::Child(_) => return Err("it holds a child graph that was not written out".into()),
        })
    }

    /// What holds `address`. Of several that do, one that holds `bytes` from there is better.
    fn holder(&self, address: u64, bytes: u64) -> Option<Target> {
        let holds = |range: &Range<u64>| range.contains(&address) && bytes <= range.end - address;
        let scratch = |range: &Range<u64>| Region {
            range: range.clone(),
            kind: Kind::Scratch,
            label: "its own allocation".into(),
        };
        self.operands.iter().position(holds).map(Target::Operand).or_else(|| {
            let own = self.allocations.iter().find(|range| holds(range)).map(scratch);
            own.or_else(|| self.address_map.find(address)).map(Target::Region)
        })
    }

    /// The region that a pointer belongs to. A pointer just past a range's end belongs to it, unless another
    /// range starts there.
    fn pointee(&self, word: u64) -> Option<Target> {
        let inside = self.holder(word, 1);
        let is_unclaimed = match &inside {
            None => true,
            Some(Target::Operand(_)) => false,
            Some(Target::Region(region)) => {
                region.kind == Kind::Free
                    || matches!(region.kind, Kind::Buffer(_)) && region.range.start != word
            }
        };
        let before = || self.holder(word.checked_sub(1)?, 1).filter(|before| self.range(before).end == word);
        is_unclaimed.then(before).flatten().filter(|before| !is_foreign(before)).or(inside)
    }

    fn range<'a>(&'a self, target: &'a Target) -> &'a Range<u64> {
        match target {
            Target::Operand(operand) => &self.operands[*operand],
            Target::Region(region) => &region.range,
        }
    }

    fn place(&mut self, target: &Target, address: u64) -> Option<Place> {
        let offset = address - self.range(target).start;
        match target {
            Target::Operand(operand) => Some(Place::Operand(*operand, offset)),
            Target::Region(Region { kind: Kind::Buffer(buffer), .. }) => {
                Some(Place::Operand(self.operands.len() + position_in(&mut self.undeclared, *buffer), offset))
            }
            Target::Region(region) => self.reached.private_place(region, address),
        }
    }

    /// The place of memory that a copy or a fill touches.
    fn span(&mut self, address: u64, bytes: Option<u64>, doing: &str) -> Result<Place, String> {
        let bytes = bytes.ok_or_else(|| format!("it {doing} nothing"))?;
        let target = self
            .holder(address, bytes)
            .ok_or_else(|| format!("it {doing} unknown memory, at {address:#x}"))?;
        match (self.place(&target, address), &target) {
            (Some(place), _) if bytes <= self.range(&target).end - address => Ok(place),
            (Some(_), Target::Region(region)) => {
                Err(format!("it {doing} memory beyond the end of {}", region.label))
            }
            (_, Target::Region(region)) => Err(format!("it {doing} {}", region.label)),
            (_, Target::Operand(_)) => unreachable!("an operand holds all that it is found for"),
        }
    }

    fn launch(&mut self, launch: &captured::Launch) -> Result<Launch, String> {
        let (mut arguments, mut pointers) = (launch.arguments.clone(), Vec::new());
        let mut is_taken = vec![false; arguments.len()];
        // Packed structs can put a pointer anywhere, but the better aligned reading of some bytes wins.
        let mut offsets: Vec<usize> = (0..arguments.len().saturating_sub(7)).collect();
        offsets.sort_by_key(|offset| (offset % 8 != 0, offset % 4 != 0));
        for offset in offsets {
            let bytes = offset..offset + 8;
            let params = &launch.kernel.params;
            let straddles = params.iter().any(|param| {
                [param.start, param.end].iter().any(|limit| offset < *limit && *limit < bytes.end)
            });
            if straddles || is_taken[bytes.clone()].contains(&true) {
                continue;
            }
            let word = u64::from_le_bytes(std::array::from_fn(|byte| arguments[offset + byte]));
            // The bytes of neighbouring numbers can look like an address, but rarely like the very start of a
            // region.
            let is_likely = |target: &Target| offset % 4 == 0 || self.range(target).start == word;
            let Some(target) = self.pointee(word).filter(is_likely) else { continue };
            if let Some(place) = self.place(&target, word) {
                pointers.push((offset, place));
                arguments[bytes.clone()].fill(0);
                is_taken[bytes].fill(true);
            } else if let Target::Region(region) = &target {
                let param = params.iter().position(|param| param.contains(&offset)).unwrap_or(params.len());
                let finding =
                    format!("argument {} of {} points to {}", param + 1, title(&launch.kernel), region.label);
                // Inside a struct it may as well be stale padding.
                if params.contains(&bytes) {
                    return Err(finding);
                } else if region.kind == Kind::Foreign && offset % 8 == 0 {
                    position_in(&mut self.reached.doubts, finding);
                }
            }
        }
        pointers.sort_by_key(|(offset, _)| *offset);

        let (mut attributes, mut window) = (BTreeMap::new(), None);
        for (attribute, words) in launch.attributes.iter() {
            if let (Attribute::AccessWindow, Some(start)) = (attribute, launch.attributes.window_start()) {
                // It is a hint to the cache, so one over memory that cannot be saved is left out.

                let place = self.holder(start, 1).and_then(|target| self.place(&target, start));
                window = place.map(|place| (place, std::array::from_fn(|word| words[2 + word])));
            } else {
                attributes.insert(
                    attribute as i32,
                    words[..words.iter().rposition(|word| *word != 0).map_or(0, |last| last + 1)].into(),
                );
            }
        }
        let kernel = position_in(&mut self.reached.kernels, launch.kernel.clone());
        let captured::Launch { grid, block, shared, .. } = *launch;
        Ok(Launch { kernel, grid, block, shared, arguments: Bytes(arguments), pointers, attributes, window })
    }
}

fn is_foreign(target: &Target) -> bool {
    matches!(target, Target::Region(Region { kind: Kind::Foreign | Kind::Free, .. }))
}
