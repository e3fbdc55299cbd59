//! Finds device addresses among what is saved. They would mean nothing in another process.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ops::RangeInclusive;

use graphlaunch_ir::{Expr, Number, Op, Program, Storage};
use graphlaunch_nvrtc::Type;

use crate::code::Param;
use crate::{Error, Graph, Result};

/// A GPU's allocations lie within this distance of each other, or of address 0 if they come from a pool.
const NEAR: u64 = 1 << 40;
/// No device memory lies this low.
const LOWEST: u64 = 1 << 32;

pub(super) struct Addresses<'a> {
    graph: &'a Graph,
    plausible: RangeInclusive<u64>,
    /// The pages of 2 MiB near 0 that are not a pool's. Pairs of small integers look like addresses there.
    empty_pages: RefCell<HashSet<u64>>,
    /// A launch that may dereference a stored pointer, and why. If there is none, memory is treated as plain
    /// numbers.
    follower: Option<String>,
}

impl<'a> Addresses<'a> {
    pub fn new(graph: &'a Graph, program: &Program) -> Self {
        let placed = || {
            program
                .buffers
                .values()
                .filter(|buffer| buffer.storage != Storage::Temporary)
                .map(|buffer| buffer.address)
        };
        let plausible = match placed().min().zip(placed().max()).filter(|_| !graph.device.is_simulator()) {
            Some((least, most)) => least.saturating_sub(NEAR).max(LOWEST)..=most.saturating_add(NEAR),
            None => LOWEST..=u64::MAX >> 1,
        };
        let mut steps = program.all_steps();
        let follower = steps.find_map(|step| match &step.op {
            Op::Launch(launch) => {
                let title = || program.title(&step.op);
                launch
                    .unknown
                    .as_ref()
                    .map(|why| format!("{} at {} may follow it ({why})", title(), step.site))
            }
            _ => None,
        });
        Self { graph, plausible, empty_pages: RefCell::default(), follower }
    }

    fn is_address(&self, word: u64) -> bool {
        word >= LOWEST && self.graph.device.backend().is_allocated(word)
    }

    /// The same for the words of a buffer, which are too many to ask the driver about each.
    fn is_stored_address(&self, word: u64) -> bool {
        if self.plausible.contains(&word) {
            return self.is_address(word);
        }
        // A page stays in the set only if this finds nothing, since an address ends the search.
        (LOWEST..NEAR).contains(&word)
            && self.empty_pages.borrow_mut().insert(word >> 21)
            && self.is_address(word)
    }

    fn describe(&self, address: u64) -> String {
        let mut buffers = self.graph.resources.buffers.values();
        match buffers.find(|buffer| {
            buffer.storage != Storage::Temporary && buffer.describe().range().contains(&address)
        }) {
            Some(buffer) => format!("an address in `{}`", buffer.name()),
            None => format!("the device address {address:#x}"),
        }
    }

    /// The first aligned word of `bytes` that is an address, with its offset. The bytes start at `offset`.
    fn find(bytes: &[u8], offset: u64, is_address: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
        let first = offset.next_multiple_of(8);
        let (words, _) = bytes.get((first - offset) as usize..)?.as_chunks();
        let words = words.iter().map(|word| u64::from_le_bytes(*word));
        (first..).step_by(8).zip(words).find(|(_, word)| is_address(*word))
    }

    /// Checks the fixed bytes of an argument, in which buffers are still zeros.
    pub fn check_argument(&self, bytes: &[u8], param: &Param) -> Result<()> {
        let fields = match param {
            Param::Typed(Type::Struct { fields: Some(fields), .. }) => {
                fields.iter().map(|(at, ty)| (*at, ty)).collect()
            }
            Param::Typed(ty) => vec![(0, ty)],
            Param::Untyped { .. } => Vec::new(),
        };
        let pointers = fields.into_iter().filter(|(_, ty)| matches!(ty, Type::Pointer { .. }));
        let mut words =
            pointers.filter_map(|(at, _)| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
        match words
            .find(|word| *word != 0)
            .or_else(|| Some(Self::find(bytes, 0, |word| self.is_address(word))?.1))
        {
            Some(address) => Err(Error::input(format!(
                "it holds {} as a raw pointer, which would mean nothing in another process; pass the buffer itself, in a struct as one of its fields",
                self.describe(address)
            ))),
            None => Ok(()),
        }
    }

    pub fn check_value(&self, value: &Expr) -> Result<()> {
        match value {
            _ if self.follower.is_none() => Ok(()),
            Expr::Number(Number::Int(whole)) => {
                let address = u64::try_from(*whole).ok().filter(|word| self.is_address(*word));
                address.map_or(Ok(()), |address| Err(self.refusal("a number is", address)))
            }
            Expr::Number(Number::Real(_)) | Expr::Var(_) => Ok(()),
            Expr::Binary(_, pair) => self.check_value(&pair.0).and_then(|()| self.check_value(&pair.1)),
            Expr::Sqrt(inner) | Expr::AtMost(inner, _) => self.check_value(inner),
        }
    }

    /// Checks the contents of the buffer `name`, which starts at `start`, from the address `from` on.
    pub fn check_contents(&self, name: &str, start: u64, from: u64, bytes: &[u8]) -> Result<()> {
        match self
            .follower
            .as_ref()
            .and_then(|_| Self::find(bytes, from, |word| self.is_stored_address(word)))
        {
            Some((at, address)) => {
                Err(self.refusal(&format!("at byte {}, `{name}` holds", at - start), address))
            }
            None => Ok(()),
        }
    }

    fn refusal(&self, holder: &str, address: u64) -> Error {
        Error::input(format!(
            "{holder} {}, which would mean nothing in another process, and {}; store offsets instead, or let a kernel of the graph store the pointer and clear it before saving",
            self.describe(address),
            self.follower.as_deref().unwrap_or_default()
        ))
    }
}
