//! What the report says of branches and relaxed edges. The compiler's own tests pin the edges themselves.

use graphlaunch::{Access, Argument, Graph};

use crate::support::{assert_mentions, common, load};

const HIDDEN: &str = "
    struct Box { int* cells; };
    __global__ void through(Box box) { box.cells[0] += 1; }
    __global__ void follow(const unsigned long long* table, int* out) { *out = *(int*)table[0]; }
    __global__ void own_wait(int* x) { asm volatile(\"griddepcontrol.wait;\" ::: \"memory\"); *x += 1; }
    __global__ void say(int number) { printf(\"%d \", number); }";

on_both_devices! {
    fn independent_solvers_become_branches(device) {
        let count = common(device, "count");
        let counters = device.zeros::<i32>(8)?;
        let mut graph = Graph::new(device);
        graph.repeat(500, |g, _| (0..8).try_for_each(|solver| launch!(g, count.grid(1).block(1), (counters.at(solver)?,))))?;
        let mut executable = graph.compile()?;
        executable.run()?;
        assert_mentions(executable.report(), &["up to 8 branches", "8 steps can start behind relaxed edges"]);
        assert_eq!(counters.to_vec()?, [500; 8]);
    }

    fn a_raw_pointer_in_a_struct_is_ordered_and_follows_swaps(device) {
        let through = load(device, HIDDEN).kernel("through")?;
        let (x, y) = (device.zeros::<i32>(1)?, device.upload(&[100])?);
        let mut graph = Graph::new(device);
        graph.repeat(101, |g, _| {
            launch!(g, through.grid(1).block(1), (Argument::plain(&x.address()?),))?;
            g.swap(&x, &y)
        })?;
        let mut executable = graph.compile()?;
        executable.run()?;
        assert_mentions(executable.report(), &["`launch through` is ordered against everything", "data is moved"]);
        assert_eq!((x.to_vec()?, y.to_vec()?), (vec![150], vec![51]));
    }

    fn a_kernel_that_waits_by_itself_keeps_plain_edges(device) {
        let (kernel, x) = (load(device, HIDDEN).kernel("own_wait")?, device.zeros::<i32>(1)?);
        let mut graph = Graph::new(device);
        graph.repeat(200, |g, _| launch!(g, kernel.grid(1).block(1), (&x,)))?;
        let mut executable = graph.compile()?;
        executable.run()?;
        assert_mentions(executable.report(), &["`own_wait` keeps plain edges"]);
        assert_eq!(x.to_vec()?, [200]);
    }

    fn kernels_that_print_stay_in_order(device) {
        let say = load(device, HIDDEN).kernel("say")?;
        let mut graph = Graph::new(device);
        (0..3).try_for_each(|number| launch!(graph, say.grid(1).block(1), (number,)))?;
        assert_mentions(graph.compile()?.report(), &["each step of a pass depends on the one before it"]);
    }
}

#[test]
fn the_simulator_holds_a_kernel_to_its_stated_effects() {
    let device = crate::support::simulator();
    let (x, out) = (device.zeros::<i32>(1).unwrap().named("x"), device.zeros::<i32>(1).unwrap());
    let table = device.upload(&[x.address().unwrap()]).unwrap();
    // SAFETY: the statement is false, which the simulator is here to catch.
    let follow = unsafe {
        load(&device, HIDDEN).kernel("follow").unwrap().with_effects(&[Access::Read, Access::Write])
    };
    let mut graph = Graph::new(&device);
    launch!(graph, follow.grid(1).block(1), (&table, &out)).unwrap();
    assert_mentions(
        graph.compile().unwrap().run().unwrap_err(),
        &["edges.rs:", "launch follow", "test.cu:4", "x"],
    );
}
