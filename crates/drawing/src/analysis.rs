//! What can be said of a sheet's branches without running them.

use super::sheet::{Sheet, SheetNode, listed};

/// The most verdicts on one sheet's branches.
const MAX_VERDICTS: usize = 3;

/// Marks the critical path of a sheet that has branches, and says whether they can overlap.
pub(super) fn analyze(mut sheet: Sheet) -> Sheet {
    let mut depths: Vec<usize> = Vec::with_capacity(sheet.nodes.len());
    for node in &sheet.nodes {
        depths.push(node.edges().map(|edge| depths[edge.from] + 1).max().unwrap_or(0));
    }
    let levels = depths.iter().max().map_or(0, |deepest| deepest + 1);
    if levels == sheet.nodes.len() {
        return sheet;
    }
    // Where no node waits for another, or some are missing, no path stands out.
    if levels > 1 && sheet.omitted == 0 {
        let path = mark_critical_path(&mut sheet.nodes, &depths, levels);
        sheet.notes.push(format!("critical path, {levels} of {} nodes: {}", depths.len(), listed(&path)));
    }
    // No path joins two nodes of one depth.
    let mut beside: Vec<Vec<&SheetNode>> = vec![Vec::new(); levels];
    sheet.nodes.iter().zip(depths).for_each(|(node, depth)| beside[depth].push(node));
    let mut verdicts: Vec<(f64, String)> = beside.iter().filter_map(|nodes| overlap(nodes)).collect();
    verdicts.sort_by(|one, other| other.0.total_cmp(&one.0));
    let more = verdicts.len().saturating_sub(MAX_VERDICTS);
    sheet.notes.extend(verdicts.into_iter().take(MAX_VERDICTS).map(|(_, text)| text));
    sheet.notes.extend((more > 0).then(|| format!("and {more} more such, which need no more of the device")));
    sheet
}

/// Marks the path with the most nodes, and gives their numbers.
fn mark_critical_path(nodes: &mut [SheetNode], depths: &[usize], levels: usize) -> Vec<usize> {
    let (mut path, mut next) = (Vec::new(), depths.iter().position(|depth| depth + 1 == levels));
    while let Some(position) = next {
        let node = &mut nodes[position];
        node.critical = true;
        path.push(node.id);
        let longest =
            node.after.iter_mut().find(|edge| !edge.carried && depths[edge.from] + 1 == depths[position]);
        next = longest.map(|edge| {
            edge.critical = true;
            edge.from
        });
    }
    path.reverse();
    path
}

/// How much of the device the kernels among `nodes` need together, and what follows from that.
fn overlap(nodes: &[&SheetNode]) -> Option<(f64, String)> {
    let kernels: Vec<_> = nodes.iter().filter_map(|node| Some((node.id, node.kernel.as_ref()?))).collect();
    if kernels.len() < 2 {
        return None;
    }
    let ids = listed(&kernels.iter().map(|(id, _)| id).collect::<Vec<_>>());
    let waves: Option<Vec<_>> = kernels.iter().map(|(id, kernel)| Some((id, kernel.waves?))).collect();
    let Some(waves) = waves else {
        return Some((
            0.0,
            format!("{ids} are independent, but their occupancy on this device is not known"),
        ));
    };
    let total: f64 = waves.iter().map(|(_, (waves, _))| waves).sum();
    let (largest, (most, limiter)) =
        waves.into_iter().rev().max_by(|one, other| one.1.0.total_cmp(&other.1.0))?;
    let verdict = if most >= 1.0 {
        format!(
            "{ids} can hardly overlap: {largest} fills the device ({most:.2} waves, limited by {limiter}), and leaves room only in its last wave"
        )
    } else if total > 1.0 {
        format!("{ids} can overlap in part: together they need {total:.2} times the device")
    } else if total < 0.01 {
        format!("{ids} can overlap: together they need under 1% of the device")
    } else {
        format!("{ids} can overlap: together they need {}% of the device", (100.0 * total).round())
    };
    let is_complete = kernels.iter().all(|(_, kernel)| kernel.registers.is_some());
    Some((
        total,
        if is_complete { verdict } else { verdict + "; registers are not known here, and may allow less" },
    ))
}
