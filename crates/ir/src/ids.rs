//! Typed positions in the tables of programs, schedules and graphs. Each prints as the text form spells it.

use cranelift_entity::entity_impl;

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(u32);
        entity_impl!($id, $prefix);
    )*};
}

ids! {
    /// A buffer of a [`Program`](crate::Program).
    BufferId "buffer";
    /// A kernel that graphlaunch loaded.
    KernelId "kernel";
    /// A kernel that someone else loaded.
    BorrowedId "borrowed";
    /// A list of steps.
    BlockId "block";
    /// A closure that queues work on a stream. Whoever runs the program keeps this table and the next two.
    CaptureId "capture";
    /// A closure that runs on the host.
    HostCodeId "code";
    /// An event.
    EventId "event";
    /// A stage of a [`Schedule`](crate::Schedule).
    StageId "stage";
    /// A piece of memory that temporaries are placed in.
    SlotId "slot";
    /// A node of a graph.
    NodeId "n";
}

/// One body of a conditional node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BodyId {
    /// The conditional node.
    pub node: NodeId,
    /// Which of its bodies, from 0.
    pub case: usize,
}
