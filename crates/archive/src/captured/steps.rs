//! Makes steps of the IR from stored nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use graphlaunch_ir::{
    self as ir, Access, Address, Attribute, BorrowedId, Callee, Dag, Declared, Edge, EdgeKind, EntityRef,
    Location, NodeId, Op, PitchedCopy, PitchedFill, Site, Slice, Step, Subgraph,
};

use super::stored::{Captured, Launch, Pitched, Place, Work};

/// Why a stored launch's own effects are not known.
const MACHINE_CODE: &str = "it is machine code";

/// What loading has made of the things that a captured step names.
pub struct StepBindings<'a> {
    /// The slice of each of the step's operands.
    pub operands: &'a [Slice],
    /// The archive's private memory and variables, which any of its kernels may use.
    pub private: &'a [Slice],
    /// The kernels that the step launches, by their positions in the archive.
    pub kernels: &'a BTreeMap<usize, BorrowedId>,
    /// The addresses of the variables in the cubins that it needs, by their positions too.
    pub variables: &'a BTreeMap<usize, u64>,
    /// The address that offsets in the private memory count from.
    pub memory: u64,
}

impl Captured {
    /// The nodes as steps that were written at `site`. The manifest must have been verified.
    pub fn subgraph(&self, site: &Site, loaded: &StepBindings<'_>) -> Subgraph {
        let (converter, mut steps) =
            (Converter { step: self, loaded, unknown: MACHINE_CODE.into() }, Dag::default());
        for node in &self.nodes {
            let edge = |&(from, port, dependency): &_| Edge {
                from: NodeId::new(from),
                kind: EdgeKind { port, dependency },
            };
            steps.add(Step { op: converter.op(&node.work), site: site.clone() }, node.after.iter().map(edge));
        }
        let operands = (0..self.operands.len())
            .map(|operand| (loaded.operands[operand].clone(), converter.access(operand)));
        let private = loaded.private.iter().map(|slice| (slice.clone(), Access::READ_WRITE));
        let unknown = self.unknown.then(|| Declared::NOTHING_DECLARED.into());
        Subgraph::new(
            steps,
            Declared { operands: operands.chain(private).collect(), values: Vec::new(), unknown },
        )
    }
}

struct Converter<'a> {
    step: &'a Captured,
    loaded: &'a StepBindings<'a>,
    unknown: Arc<str>,
}

impl Converter<'_> {
    fn access(&self, operand: usize) -> Access {
        if self.step.operands[operand].writes { Access::READ_WRITE } else { Access::READ }
    }

    /// Private memory never moves, so its addresses need no patching.
    fn address(&self, place: Place) -> Address {
        match place {
            Place::Operand(operand, skip) => {
                let alignment = self.step.operands[operand].alignment;
                Address::In(Location { slice: self.loaded.operands[operand].clone(), skip, alignment })
            }
            Place::Variable(variable, offset) => Address::Fixed(self.loaded.variables[&variable] + offset),
            Place::Memory(offset) => Address::Fixed(self.loaded.memory + offset),
        }
    }

    fn op(&self, work: &Work) -> Op {
        let side = |Pitched { at, pitch, rows }| ir::Pitched { address: self.address(at), pitch, rows };
        match *work {
            Work::Launch(ref launch) => Op::Launch(Arc::new(self.launch(launch))),
            Work::Copy { from, to, extent } => {
                Op::PitchedCopy(Box::new(PitchedCopy { from: side(from), to: side(to), extent }))
            }
            Work::Fill { to, pitch, value, width, extent } => {
                Op::PitchedFill(Box::new(PitchedFill { to: self.address(to), pitch, value, width, extent }))
            }
            Work::Empty => Op::Join,
        }
    }

    fn launch(&self, stored: &Launch) -> ir::Launch {
        let callee = Callee::Borrowed(self.loaded.kernels[&stored.kernel]);
        let mut launch = ir::Launch::new(callee, stored.grid, stored.block, stored.arguments.0.clone());
        (launch.shared, launch.unknown) = (stored.shared, Some(self.unknown.clone()));
        for &(offset, place) in &stored.pointers {
            match (self.address(place), place) {
                (Address::In(to), Place::Operand(operand, _)) => {
                    launch.pointers.push(ir::Pointer { offset, to, access: self.access(operand) })
                }
                (Address::In(_), _) => unreachable!("only an operand is in a buffer"),
                (Address::Fixed(address), _) => {
                    launch.bytes[offset..][..8].copy_from_slice(&address.to_le_bytes())
                }
            }
        }
        for (attribute, words) in
            stored.attributes.iter().filter_map(|(id, words)| Some((Attribute::from_id(*id)?, words)))
        {
            launch.attributes.set(attribute, words);
        }
        if let Some((place, rest)) = stored.window {
            launch.attributes.set(Attribute::AccessWindow, &[&[0, 0][..], &rest].concat());
            match self.address(place) {
                Address::In(location) => launch.window = Some(Box::new(location)),
                Address::Fixed(address) => launch.attributes.set_window_start(address),
            }
        }
        launch
    }
}
