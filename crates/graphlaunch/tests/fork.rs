//! The child of a fork goes on working. This is a program of its own, so that no other test holds a lock at the fork.

use std::panic::{AssertUnwindSafe, catch_unwind};

use graphlaunch::{Buffer, Device, Executable, Formula, Graph, Result};

/// Large enough for the simulator to use several threads.
const CELLS: usize = 100_000;

/// Adds 2 to `x`, with formulas that no cache holds, so that a thread compiles their fused form.
fn adding_two(x: &Buffer<f32>) -> Result<Executable> {
    let unique = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u32;
    let mut graph = Graph::new(x.device());
    for _ in 0..2 {
        // SAFETY: the formula reads only its own cell.
        unsafe { graph.map(Formula::new(format!("x + 1 + 0 * {unique}u")).with("x", x), x) }?;
    }
    graph.compile()
}

fn in_a_child(work: impl FnOnce() -> Result<()>) {
    // SAFETY: the child leaves by `_exit`, and `status` outlives the call that fills it in.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            // This turns a hang into a failure.
            libc::alarm(120);
            libc::_exit(catch_unwind(AssertUnwindSafe(|| work().unwrap())).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0, "the child failed or hung");
    }
}

#[test]
fn a_child_runs_compiles_and_drops_whatever_its_parent_was_doing() -> Result<()> {
    let x = Device::cpu()?.zeros::<f32>(CELLS)?;
    let holds = |value: f32| x.to_vec().map(|cells| assert!(cells == [value; CELLS]));
    adding_two(&x)?.run()?;
    for pause in [0, 10] {
        let mut inherited = Some(adding_two(&x)?);
        // The second fork comes while the thread is inside the compiler.
        std::thread::sleep(std::time::Duration::from_millis(pause));
        in_a_child(|| {
            adding_two(&x)?.run()?;
            inherited.as_mut().map(Executable::run).transpose()?;
            drop(inherited.take());
            holds(6.0)
        });
        in_a_child(|| {
            drop(inherited.take());
            holds(2.0)
        });
    }
    holds(2.0)
}
