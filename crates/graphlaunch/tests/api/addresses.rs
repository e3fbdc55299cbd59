//! Kernels that leave their views, keep or measure addresses, or have state that no argument names.

use graphlaunch::fronts_only::BufferExt;
use graphlaunch::{Access, Buffer, Graph, Options, Source, Verdict};

use crate::support::{all_forms, assert_mentions, load};

const KERNELS: &str = "
    __global__ void tick(int* cell) { *cell += 1; }
    __global__ void neighbours(const int* u, int* out, int n) {
        int i = threadIdx.x;
        if (i < n) out[i] += u[i - 1] + u[i + 1];
    }
    __global__ void look_up(const int* u, const int* where, int* out) { *out += u[*where]; }
    __global__ void keep(int* cell, unsigned long long* kept) { *kept = (unsigned long long)cell; }
    __global__ void follow(const unsigned long long* kept, int* out) { *out = *(int*)*kept; }
    __global__ void side(int* a, int* b, int* out) { out[(unsigned long long)(b - a) >> 63] += 1; }";

const TICKETS: &str = ".version 7.0\n.target sm_70\n.address_size 64
    .visible .entry draw(.param .u64 to) {
        .global .align 4 .u32 drawn;
        .reg .b64 %address; .reg .b32 %number;
        ld.param.u64 %address, [to];
        ld.global.u32 %number, [drawn];
        add.u32 %number, %number, 1;
        st.global.u32 [drawn], %number;
        st.u32 [%address], %number;
        ret;
    }";

const CHAIN: &str = "each step of a pass depends on the one before it";

on_both_devices! {
    fn a_kernel_that_reads_a_ghost_cell_waits_for_its_writer(device) {
        let module = load(device, KERNELS);
        for options in all_forms() {
            let (u, out, minus_one) = (device.zeros::<i32>(10)?, device.zeros::<i32>(9)?, device.upload(&[-1])?);
            let mut graph = Graph::new(device);
            graph.repeat(7, |g, _| {
                launch!(g, module.kernel("tick")?.grid(1).block(1), (u.at(0)?,))?;
                launch!(g, module.kernel("neighbours")?.grid(1).block(32), (u.slice(1..9)?, out.slice(..8)?, 8))?;
                launch!(g, module.kernel("look_up")?.grid(1).block(1), (u.slice(1..)?, &minus_one, out.at(8)?))
            })?;
            graph.compile_with(&options)?.run()?;
            assert_eq!(out.to_vec()?, [28, 0, 0, 0, 0, 0, 0, 0, 28]);
        }
    }

    fn views_run_side_by_side_if_their_reach_is_bounded_or_stated(device) {
        let (module, u, out) = (load(device, KERNELS), device.zeros::<i32>([2, 10])?, device.zeros::<i32>([2, 8])?);
        let (found, zero) = (module.kernel("look_up")?, device.zeros::<i32>(1)?);
        let mut bounded = Graph::new(device);
        for row in 0..2 {
            launch!(bounded, module.kernel("tick")?.grid(1).block(1), (u.at(row)?,))?;
            launch!(bounded, module.kernel("neighbours")?.grid(1).block(32), (u.at(row)?.slice(1..9)?, out.at(row)?, 8))?;
        }
        assert_mentions(bounded.compile()?.report(), &["up to 2 branches"]);
        // SAFETY: the index is zero.
        let stated = unsafe { found.with_effects(&[Access::Read, Access::Read, Access::ReadWrite]) };
        for (kernel, note) in [(found, CHAIN), (stated, "up to 2 branches")] {
            let mut graph = Graph::new(device);
            launch!(graph, module.kernel("tick")?.grid(1).block(1), (u.at(0)?,))?;
            launch!(graph, kernel.grid(1).block(1), (u.at(1)?, &zero, &out))?;
            assert_mentions(graph.compile()?.report(), &[note]);
        }
    }

    fn a_borrowed_view_is_ordered_against_its_storage_and_swaps_only_its_own_cells(device) {
        let module = load(device, KERNELS);
        for options in all_forms() {
            let (u, other, out) = (device.zeros::<i32>(128)?, device.zeros::<i32>(8)?, device.zeros::<i32>(8)?);
            // SAFETY: the views are inside `u`, which they keep.
            let view = |first: u64, len: usize| -> graphlaunch::Result<Buffer<i32>> { unsafe {
                device.borrow(u.address()? + 4 * first, len, u.clone())?.inside(u.address()?, 512)
            } };
            let (ghost, interior, mut graph) = (view(63, 1)?, view(64, 8)?, Graph::new(device));
            graph.repeat(7, |g, _| {
                launch!(g, module.kernel("tick")?.grid(1).block(1), (&ghost,))?;
                launch!(g, module.kernel("neighbours")?.grid(1).block(8), (&interior, &out, 8))?;
                g.swap(&interior, &other)
            })?;
            graph.compile_with(&options)?.run()?;
            assert_eq!(out.to_vec()?, [28, 0, 0, 0, 0, 0, 0, 0]);
        }
    }

    fn a_kept_address_is_the_buffers_own_although_effects_are_stated(device) {
        let module = load(device, KERNELS);
        for options in all_forms() {
            let (a, b, out, kept) = (device.upload(&[1])?, device.upload(&[2])?, device.zeros::<i32>(1)?, device.zeros::<u64>(1)?);
            // SAFETY: it writes only its second argument.
            let keep = unsafe { module.kernel("keep")?.with_effects(&[Access::Read, Access::Write]) };
            let mut graph = Graph::new(device);
            graph.swap(&a, &b)?;
            launch!(graph, keep.grid(1).block(1), (&a, &kept))?;
            launch!(graph, module.kernel("follow")?.grid(1).block(1), (&kept, &out))?;
            graph.compile_with(&options)?.run()?;
            assert_eq!((out.to_vec()?, kept.to_vec()?), (vec![2], vec![a.address()?]));
        }
    }

    fn a_swap_does_not_change_the_distance_between_buffers(device) {
        let side = load(device, KERNELS).kernel("side")?;
        for options in all_forms() {
            let (a, b, out) = (device.zeros::<i32>(4)?, device.zeros::<i32>(4)?, device.zeros::<i32>(2)?);
            let mut graph = Graph::new(device);
            graph.repeat(7, |g, _| launch!(g, side.grid(1).block(1), (&a, &b, &out)).and_then(|()| g.swap(&a, &b)))?;
            graph.compile_with(&options)?.run()?;
            assert_eq!(out.to_vec()?, if a.address()? < b.address()? { [7, 0] } else { [0, 7] });
        }
    }

    fn a_distance_within_one_buffer_lets_swaps_be_renamed(device) {
        let (a, b, out) = (device.zeros::<i32>(4)?, device.zeros::<i32>(4)?, device.zeros::<i32>(2)?);
        let (side, mut graph) = (load(device, KERNELS).kernel("side")?, Graph::new(device));
        graph.repeat(7, |g, _| launch!(g, side.grid(1).block(1), (a.at(3)?, &a, &out)).and_then(|()| g.swap(&a, &b)))?;
        let mut executable = graph.compile()?;
        executable.run()?;
        assert_eq!(out.to_vec()?, [0, 7]);
        assert!(!executable.report().to_string().contains("data is moved"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_check_finds_a_cubin_that_notices_renamed_swaps_gpu() {
    let device = crate::support::gpu();
    let module = device.load(Source::cubin("k.cubin", crate::support::cubin(&device, KERNELS))).unwrap();
    // SAFETY: the promise to compare no addresses is false, but the kernel stays inside `out`.
    let side = unsafe {
        module.kernel("side").unwrap().with_effects(&[Access::Read, Access::Read, Access::ReadWrite])
    };
    let [a, b, out] = ["a", "b", "out"].map(|name| device.zeros::<i32>(2).unwrap().named(name));
    let mut graph = Graph::new(&device);
    graph
        .repeat(7, |g, _| launch!(g, side.grid(1).block(1), (&a, &b, &out)).and_then(|()| g.swap(&a, &b)))
        .unwrap();
    let check = graph.check(&Options::new()).unwrap();
    assert_eq!(check.verdict(), Verdict::Different, "{check}");
    assert_mentions(check, &["launch side, on pass 1", "out[0]", "compares addresses"]);
}

#[test]
#[ignore = "needs a real GPU: the simulator refuses a variable inside a function"]
fn launches_that_share_a_variable_of_their_function_keep_their_order_real_gpu() -> graphlaunch::Result<()> {
    let device = &crate::support::gpu();
    let draw = device.load(Source::ptx("tickets.ptx", TICKETS))?.kernel("draw")?;
    let (a, b, mut graph) = (device.zeros::<u32>(1)?, device.zeros::<u32>(1)?, Graph::new(device));
    graph.repeat(50, |g, _| {
        [&a, &b].into_iter().try_for_each(|to| launch!(g, draw.grid(1).block(1), (to,)))
    })?;
    let mut executable = graph.compile_with(&Options::new().batch(10))?;
    assert_mentions(executable.report(), &[CHAIN, "its variable drawn is declared inside a function"]);
    executable.run()?;
    assert_eq!((a.to_vec()?, b.to_vec()?), (vec![99], vec![100]));
    let folder = tempfile::tempdir().unwrap();
    assert_mentions(graph.save(folder.path().join("a.glaunch")).unwrap_err(), &["drawn", "cannot be saved"]);
    Ok(())
}
