//! Changing an executable: one node at a time, or by a whole graph of the same shape.

use std::rc::Rc;

use graphlaunch_sys::driver::*;

use super::executable::Program;
use crate::interface::{ExecutableId, GraphId, In, NodeId, Out};
use crate::work::Work;
use crate::{Driver, Result, require};

/// The first version that we know to change a fill of several rows, in its address and value.
const PITCHED_FILL_UPDATES: u32 = 12_050;

/// Why an executable cannot change.
type Refusal = CUgraphExecUpdateResult;

impl Driver {
    fn may_replace(&self, old: &Work, new: &Work) -> std::result::Result<(), Refusal> {
        let is_alike = match (old, new) {
            _ if old.node_type() != new.node_type() => {
                return Err(CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
            }
            (Work::Launch(old), Work::Launch(new)) if old.is_cooperative() != new.is_cooperative() => {
                return Err(CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED);
            }
            (Work::Copy(old), Work::Copy(new)) => {
                let is_linear = old.from.is_one_row() && new.from.is_one_row();
                let sides = [(old.from, new.from), (old.to, new.to)];
                sides.iter().all(|(old, new)| old.kind == new.kind && (is_linear || old == new))
            }
            (Work::Fill(old), Work::Fill(new)) if !old.to.is_one_row() || !new.to.is_one_row() => {
                let form =
                    |fill: CUDA_MEMSET_NODE_PARAMS| (fill.pitch, fill.elementSize, fill.width, fill.height);
                let is_same = old.to == new.to && old.given.value == new.given.value;
                form(old.given) == form(new.given) && (is_same || self.version >= PITCHED_FILL_UPDATES)
            }
            (Work::Conditional { kind: old, .. }, Work::Conditional { kind: new, .. }) => old == new,
            _ => true,
        };
        require(is_alike, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED)
    }

    fn may_update(&self, old: &Program, new: &Program) -> std::result::Result<(), Refusal> {
        require(old.shape == new.shape, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED)?;
        old.works.iter().zip(new.works.iter()).try_for_each(|(old, new)| self.may_replace(old, new))
    }

    /// Replaces the work that came from `node`, which must still exist. A launch keeps its attributes.
    fn patch(&mut self, executable: ExecutableId, node: NodeId, mut work: Work) -> Result {
        self.nodes.get(node)?;
        let patched = self.executables.get(executable)?;
        let index = *patched.sources.get(&node).ok_or(CUDA_ERROR_INVALID_VALUE)?;
        let (old, mut keeps_order) = (&*patched.program.works[index], true);
        match (old, &mut work) {
            (Work::Launch(old), Work::Launch(new)) => {
                new.attributes = old.attributes.clone();
                new.check()?;
                keeps_order = old.function.waits == new.function.waits;
            }
            (Work::Copy(old), Work::Copy(new)) => {
                require(old.from.is_one_row() && new.from.is_one_row(), CUDA_ERROR_INVALID_VALUE)?;
            }
            _ => {}
        }
        self.may_replace(old, &work).map_err(|_| CUDA_ERROR_INVALID_VALUE)?;
        let program = &mut self.executables[executable].program;
        Rc::make_mut(&mut program.works)[index] = Rc::new(work);
        if !keeps_order {
            program.order = Rc::default();
        }
        Ok(())
    }
}

entry_points!(
    fn cuGraphExecKernelNodeSetParams_v2(
        driver: &mut Driver,
        executable: ExecutableId,
        node: NodeId,
        params: In<CUDA_KERNEL_NODE_PARAMS>,
    ) -> Result {
        // SAFETY: the caller vouches for the pointers in the parameters.
        let launch = unsafe { driver.launch_of_node(&params.get()?) }?;
        driver.patch(executable, node, Work::Launch(launch))
    }

    fn cuGraphExecNodeSetParams(
        driver: &mut Driver,
        executable: ExecutableId,
        node: NodeId,
        params: Out<CUgraphNodeParams>,
    ) -> Result {
        let work = driver.simple_work(&params.get()?)?;
        driver.patch(executable, node, work)
    }

    fn cuGraphExecUpdate_v2(
        driver: &mut Driver,
        executable: ExecutableId,
        graph: GraphId,
        info: Out<CUgraphExecUpdateResultInfo>,
    ) -> Result {
        let report = |result| info.set(CUgraphExecUpdateResultInfo { result, ..Default::default() });
        report(CU_GRAPH_EXEC_UPDATE_ERROR)?;
        let (program, _) = driver.program(graph)?;
        let refusal = driver.may_update(&driver.executables.get(executable)?.program, &program).err();
        report(refusal.unwrap_or(CU_GRAPH_EXEC_UPDATE_SUCCESS))?;
        require(refusal.is_none(), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)?;
        driver.executables[executable].program = program;
        Ok(())
    }
);
