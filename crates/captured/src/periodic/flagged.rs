//! The loop that a flag ends, wholly on the device, for steps that repeat.
//!
//! It is one WHILE node, whose body is one period. A small kernel after each step counts it and decides whether to go
//! on, and each step but the first stands in an IF node, so the loop ends on exactly the step that sets the flag.

use graphlaunch_ir::{BodyId, Choice, Edge, EntityRef, NodeId};
use graphlaunch_runtime::backend::{Image, Launch, Node, Space, Task, Work};

use super::Runner;
use crate::Result;

/// A longer period would make a large graph of slow nodes, so the host tests the flag instead.
pub(super) const LONGEST_PERIOD: u64 = 64;

/// The state is a 64-bit count of steps, and a 32-bit word that says whether to go on.
const STATE_BYTES: usize = 12;
const GOES_ON: u64 = 8;

const COUNTER: &str = "
.version 7.0
.target sm_50
.address_size 64
.visible .entry graphlaunch_count_step(.param .u64 state, .param .u64 flag, .param .u64 most)
{
    .reg .pred %goes_on;
    .reg .b32 %value;
    .reg .b64 %state, %flag, %most, %count;
    ld.param.u64 %state, [state];
    ld.param.u64 %flag, [flag];
    ld.param.u64 %most, [most];
    ld.global.u64 %count, [%state];
    add.u64 %count, %count, 1;
    st.global.u64 [%state], %count;
    ld.global.u32 %value, [%flag];
    setp.eq.u32 %goes_on, %value, 0;
    setp.lt.and.u64 %goes_on, %count, %most, %goes_on;
    selp.u32 %value, 1, 0, %goes_on;
    st.global.u32 [%state+8], %value;
    ret;
}
";

impl Runner<'_> {
    /// Runs at least one step, waits for the last, and gives their number.
    pub(super) fn run_until(&self, flag: u64) -> Result<u64> {
        let backend = self.context.backend();
        let state = backend.allocate(STATE_BYTES, Space::Device)?;
        let goes_on = state.address() + GOES_ON;
        // SAFETY: the word lies in the allocation.
        unsafe { backend.write(goes_on, &1u32.to_le_bytes()) }?;
        let counter =
            backend.load("the counter of steps", Image::Ptx(COUNTER))?.function("graphlaunch_count_step")?;
        let arguments = [state.address(), flag, self.of.steps].map(u64::to_le_bytes).concat();
        let count = Work::Launch(Launch::new(counter, [1; 3], [1; 3], arguments));
        let conditional = |choice| Work::Conditional { choice, flag: goes_on, tally: None, bodies: 1 };

        let mut nodes = Vec::new();
        let mut add = |work, inside: Option<NodeId>, after: Option<NodeId>| {
            let parent = inside.map(|node| BodyId { node, case: 0 });
            nodes.push(Node {
                parent,
                ..Node::new(Task::new(work, "building the loop"), after.map(Edge::plain))
            });
            Some(NodeId::new(nodes.len() - 1))
        };
        let (whole, mut last) = (add(conditional(Choice::While), None, None), None);
        for step in 0..self.of.period {
            let choice = if step == 0 { None } else { add(conditional(Choice::If), whole, last) };
            let work = add(Work::Capture(self.capture(step..step + 1)), choice.or(whole), None);
            last = choice.or(add(count.clone(), choice.or(whole), work));
        }

        let mut steps = [0; 8];
        // SAFETY: whoever runs the loop keeps alive all that its steps touch, and the state outlives the wait.
        unsafe {
            backend.instantiate(&nodes)?.replay(&*self.stream)?;
            self.stream.synchronize()?;
            backend.read(state.address(), &mut steps)?;
        }
        Ok(u64::from_le_bytes(steps))
    }
}
