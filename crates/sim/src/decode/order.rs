//! The order in which diverged lanes take turns.
//!
//! Running the lanes of lowest rank first makes them reconverge where a GPU's would, if every op ranks after
//! those that lead to it, and a loop's exits rank after its whole body. The order of the text promises neither.

use crate::program::{Action, Pc, Program};

/// Loops nested deeper keep their plain order, which bounds the work.
const MAX_LOOP_DEPTH: u32 = 32;
const RANKED: u32 = u32::MAX;

pub fn ranks(program: &Program) -> Vec<u32> {
    let length = program.ops.len();
    let mut ranker = Ranker {
        predecessors: vec![Vec::new(); length],
        position: vec![0; length],
        depth: vec![RANKED; length],
        ranks: vec![0; length],
        next: 0,
    };
    for routine in &program.routines {
        let order = ranker.reverse_postorder(program, routine.entry);
        ranker.rank(&order, 0);
    }
    ranker.ranks
}

fn successors(program: &Program, pc: Pc) -> Vec<Pc> {
    let op = &program.ops[pc];
    match &op.action {
        Action::Branch(target) if op.guard.is_none() => vec![*target],
        Action::Branch(target) => vec![pc + 1, *target],
        Action::BranchTable { targets, .. } => targets.clone(),
        Action::Return | Action::Exit => Vec::new(),
        _ => vec![pc + 1],
    }
}

struct Ranker {
    predecessors: Vec<Vec<Pc>>,
    /// Each op's place in reverse postorder.
    position: Vec<usize>,
    /// How many of the loops being ranked hold each op.
    depth: Vec<u32>,
    ranks: Vec<u32>,
    next: u32,
}

impl Ranker {
    fn reverse_postorder(&mut self, program: &Program, entry: Pc) -> Vec<Pc> {
        let mut order = Vec::new();
        let mut stack = vec![(entry, successors(program, entry))];
        self.depth[entry] = 0;
        while let Some((pc, pending)) = stack.last_mut() {
            let pc = *pc;
            let Some(next) = pending.pop() else {
                order.push(pc);
                stack.pop();
                continue;
            };
            self.predecessors[next].push(pc);
            if self.depth[next] == RANKED {
                self.depth[next] = 0;
                stack.push((next, successors(program, next)));
            }
        }
        order.reverse();
        for (position, &pc) in order.iter().enumerate() {
            self.position[pc] = position;
        }
        order
    }

    /// Ranks `ops`, given in reverse postorder. The unranked ops that lead back to one are its loop.
    fn rank(&mut self, ops: &[Pc], depth: u32) {
        for &head in ops {
            if self.depth[head] != depth {
                continue;
            }
            (self.depth[head], self.ranks[head]) = (RANKED, self.next);
            self.next += 1;
            let (mut body, mut pending) = (Vec::new(), vec![head]);
            while let Some(pc) = pending.pop().filter(|_| depth < MAX_LOOP_DEPTH) {
                for &before in &self.predecessors[pc] {
                    if self.depth[before] == depth {
                        self.depth[before] += 1;
                        body.push(before);
                        pending.push(before);
                    }
                }
            }
            body.sort_unstable_by_key(|&pc| self.position[pc]);
            self.rank(&body, depth + 1);
        }
    }
}
