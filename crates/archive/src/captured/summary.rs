//! What an archive's captured steps hold, in words.

use super::stored::{Captures, Work};
use crate::manifest::{Manifest, Op};

impl Captures {
    /// The totals, and then the kernels, the most launched first.
    pub(crate) fn summary(&self, manifest: &Manifest) -> Vec<String> {
        let steps = manifest.steps().filter_map(|step| match &step.op {
            Op::Captured(captured) => Some(&captured.nodes),
            _ => None,
        });
        let (mut nodes, mut launches) = (0, vec![0; self.kernels.len()]);
        for node in steps.flatten() {
            nodes += 1;
            if let Work::Launch(launch) = &node.work {
                launches[launch.kernel] += 1;
            }
        }
        // The formulas' plain form repeats every step.
        let forms = 1 + usize::from(manifest.generated.is_some());
        let mut kernels: Vec<_> = launches.into_iter().zip(&self.kernels).collect();
        kernels.sort_by_key(|(launches, _)| std::cmp::Reverse(*launches));
        let data: u64 = self.data.iter().map(|data| data.at.bytes).sum();
        let memory: u64 = self.areas.iter().map(|area| area.bytes).sum();
        let totals = [
            format!(
                "{} nodes and {} cubins, tied to sm_{}",
                nodes / forms,
                self.cubins.len(),
                self.architecture
            ),
            format!("{memory} bytes of private memory, {data} of them saved"),
        ];
        let kernels = kernels.into_iter().map(|(launches, kernel)| {
            let name = graphlaunch_names::short(&graphlaunch_names::readable(&kernel.symbol));
            format!("{} x {name}", launches / forms)
        });
        totals.into_iter().chain(kernels).collect()
    }
}
