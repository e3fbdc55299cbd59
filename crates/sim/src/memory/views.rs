//! Global memory as one task may use it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_runtime::backend::Claim;

use super::{AddressSpace, Allocation, RangeLog, RangeSet, Role};
use crate::races::{ConcurrentNodes, Record};

/// As many buffers as nearly any kernel touches, and few enough to search one by one.
const FEW: usize = 12;

/// What a task is held to.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub space: &'a AddressSpace,
    pub claims: Option<&'a [Claim]>,
    /// Set when the task is a node of a graph in which some nodes are unordered.
    pub concurrent: Option<ConcurrentNodes<'a>>,
}

/// Why an access is refused.
pub enum Problem {
    Misaligned,
    OutOfBounds,
    ReadOnly,
    Unclaimed,
    Unwritten,
    /// It conflicts with an access by a node that no path orders it with.
    Race {
        rival: Arc<str>,
        rival_wrote: bool,
    },
}

impl Problem {
    /// The rest of a sentence that starts with the access.
    pub fn explain(&self) -> String {
        match self {
            Self::Misaligned => "is misaligned: the address must be a multiple of the size".into(),
            Self::OutOfBounds => "is out of bounds".into(),
            Self::ReadOnly => "is not allowed: kernels can only read this memory".into(),
            Self::Unclaimed => {
                "is outside the effects that the compiler relied on: pass all that the kernel \
                touches as an argument, or correct its declared effects"
                    .into()
            }
            Self::Unwritten => {
                "is of a temporary that nothing wrote: write it first, or make it an ordinary buffer".into()
            }
            Self::Race { rival, rival_wrote } => {
                let access = if *rival_wrote { "write" } else { "read" };
                format!("races with a {access} by {rival}: the graph has no path between the two nodes")
            }
        }
    }
}

/// The addresses that a task read and wrote, by the start of each territory.
#[derive(Default)]
pub struct AccessLog(pub(crate) BTreeMap<u64, [RangeLog; 2]>);

/// One allocation under the rules of one task.
pub struct View<'a> {
    territory: Range<u64>,
    pub allocation: Arc<Allocation>,
    readable: RangeSet,
    writable: RangeSet,
    concurrent: Vec<&'a Record>,
    /// The reads and the writes so far, if races are looked for.
    log: Option<[RangeLog; 2]>,
}

impl<'a> View<'a> {
    fn new(allocation: Arc<Allocation>, rules: Rules<'a>) -> Self {
        let whole = &allocation.addresses;
        let everything = || RangeSet::new(vec![whole.clone()]);
        let claimed = |writing: bool| {
            let Some(claims) = rules.claims else { return everything() };
            let ranges = claims.iter().filter(|claim| claim.writes || !writing).map(|claim| &claim.range);
            let clipped = ranges.map(|range| range.start.max(whole.start)..range.end.min(whole.end));
            RangeSet::new(clipped.filter(|range| !range.is_empty()).collect())
        };
        let readable = if allocation.role == Role::Buffer { claimed(false) } else { everything() };
        let writable = claimed(true);
        let territory = allocation.territory.clone();
        let concurrent = rules
            .concurrent
            .map(|nodes| nodes.rivals(territory.start, &readable, &writable))
            .unwrap_or_default();
        Self {
            territory,
            readable,
            writable,
            concurrent,
            log: rules.concurrent.map(|_| Default::default()),
            allocation,
        }
    }

    /// Whether the task may touch all of `range`.
    #[inline]
    pub fn check(&self, range: &Range<u64>, writing: bool) -> Result<(), Problem> {
        if !if writing { &self.writable } else { &self.readable }.contains(range) {
            let whole = &self.allocation.addresses;
            let is_inside = whole.start <= range.start && range.end <= whole.end;
            return Err(if is_inside { Problem::Unclaimed } else { Problem::OutOfBounds });
        }
        self.concurrent.iter().find_map(|rival| rival.conflict(range, writing)).map_or(Ok(()), Err)
    }

    /// Where to record the task's reads or writes, if races are looked for.
    pub fn log(&mut self, writing: bool) -> Option<&mut RangeLog> {
        self.log.as_mut().map(|log| &mut log[usize::from(writing)])
    }
}

/// The allocations that one host thread has touched for one task, so that it locks nothing twice.
pub struct Views<'a> {
    rules: Rules<'a>,
    views: Vec<View<'a>>,
    /// By the start of its territory, the index of each view after the first few.
    later: BTreeMap<u64, usize>,
}

impl<'a> Views<'a> {
    pub fn new(rules: Rules<'a>) -> Self {
        Self { rules, views: Vec::new(), later: BTreeMap::new() }
    }

    /// The view of the allocation whose territory holds `address`.
    #[inline]
    pub fn near(&mut self, address: u64) -> Result<&mut View<'a>, Problem> {
        let among_first = self.views.iter().take(FEW).position(|view| view.territory.contains(&address));
        let index = match among_first {
            Some(index) => index,
            None => self.find_or_open(address)?,
        };
        Ok(&mut self.views[index])
    }

    #[cold]
    fn find_or_open(&mut self, address: u64) -> Result<usize, Problem> {
        if let Some((_, &index)) = self.later.range(..=address).next_back()
            && self.views[index].territory.contains(&address)
        {
            return Ok(index);
        }
        let (allocation, index) =
            (self.rules.space.near(address).ok_or(Problem::OutOfBounds)?, self.views.len());
        self.later.extend((index >= FEW).then_some((allocation.territory.start, index)));
        self.views.push(View::new(allocation, self.rules));
        Ok(index)
    }

    pub fn add_to(self, access_log: &mut AccessLog) {
        for view in self.views {
            if let Some([reads, writes]) = view.log {
                let [all_reads, all_writes] = access_log.0.entry(view.territory.start).or_default();
                all_reads.append(reads);
                all_writes.append(writes);
            }
        }
    }
}
