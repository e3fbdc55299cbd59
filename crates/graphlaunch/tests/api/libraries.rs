//! cuBLAS and NCCL in captures, and what stays allocated afterwards. Each test needs a GPU.

use std::sync::{Arc, Mutex};

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::nccl::{Comm, Id, ReduceOp};
use graphlaunch::{Graph, Options, Result, Uses};

use crate::capture::{Existing, mixed};
use crate::support::{assert_mentions, common, is_simulated};

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn a_librarys_workspace_outlives_another_graph_real_gpu() -> Result<()> {
    const SIDE: usize = 32;
    const DEPTH: usize = 8192;
    let this = Existing::new();
    let blas = Arc::new(CudaBlas::new(this.own.clone()).unwrap());
    let ones = this.device.upload(&vec![1.0f32; SIDE * DEPTH])?;
    let product = |alpha: f32| -> Result<_> {
        let out = this.device.zeros::<f32>(SIDE * SIDE)?;
        let (blas, input, output, (m, k)) =
            (blas.clone(), ones.clone(), out.clone(), (SIDE as i32, DEPTH as i32));
        let graph = this.graph(3, Uses::new().reads(&ones).writes(&out), move |_, scope| {
            let config = GemmConfig {
                transa: CUBLAS_OP_N,
                transb: CUBLAS_OP_N,
                m,
                n: m,
                k,
                alpha,
                lda: m,
                ldb: k,
                beta: 1.0,
                ldc: m,
            };
            let (input, mut output) = (scope.cudarc(&input)?, scope.cudarc(&output)?);
            // SAFETY: the sizes are those of the buffers.
            unsafe { blas.gemm(config, &input.view(), &input.view(), &mut output.view_mut()) }
                .map_err(graphlaunch::Error::other)
        });
        assert_eq!(graph.check(&Options::new())?.verdict(), graphlaunch::Verdict::Same);
        Ok((graph.compile_with(&Options::new().wait(true))?, out))
    };
    let ((mut first, _), (mut second, out)) = (product(1.0)?, product(2.0)?);
    first.run()?;
    drop((first, blas));
    let others = (0..20).map(|_| this.device.upload(&vec![7u8; 1 << 20])).collect::<Result<Vec<_>>>()?;
    assert_eq!(second.run()?.launches(), 1);
    assert_eq!(out.to_vec()?, [6.0 * DEPTH as f32; SIDE * SIDE]);
    assert!(others.iter().all(|other| other.to_vec().unwrap().iter().all(|byte| *byte == 7)));
    Ok(())
}

struct OneRank(Mutex<Comm>);

// SAFETY: NCCL lets any thread use a communicator, one at a time.
unsafe impl Send for OneRank {}

#[test]
#[ignore = "needs a real GPU and NCCL"]
fn a_lockstep_graph_holds_nccl_calls_real_gpu() -> Result<()> {
    let this = Existing::new();
    let rank = OneRank(Mutex::new(Comm::from_rank(this.own.clone(), 0, 1, Id::new().unwrap()).unwrap()));
    let (x, sum, kernel) =
        (this.device.upload(&[1])?, this.device.zeros::<i32>(1)?, common(&this.device, "triple_plus"));
    let (mut graph, from, to) = (Graph::new(&this.device), x.clone(), sum.clone());
    graph.lockstep(10);
    graph.repeat(43, |g, _| {
        let reduce = move |scope: &graphlaunch::CaptureScope<'_>| {
            let (rank, from, mut to) = (&rank, scope.cudarc(&from)?, scope.cudarc(&to)?);
            rank.0.lock().unwrap().all_reduce(&from.view(), &mut to.view_mut(), &ReduceOp::Sum).unwrap();
            Ok(())
        };
        // SAFETY: the call touches the two buffers and the communicator's own memory.
        unsafe { g.capture(&this.stream, Uses::new().reads(&x).writes(&sum), reduce) }?;
        launch!(g, kernel.threads(1), (&sum, &x, 1, 1))
    })?;
    assert_mentions(graph.check(&Options::new()).unwrap_err(), &["lockstep"]);
    assert_eq!(graph.compile()?.run()?.launches(), 4 + 3);
    assert_eq!(x.to_vec()?, [mixed(1, [1; 43])]);
    Ok(())
}

/// The process's resident memory and the GPU's used memory, in MiB.
fn memory_in_use(this: &Existing) -> [usize; 2] {
    let pages: usize =
        std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    let (free, total) = this.own.context().mem_get_info().unwrap();
    [pages >> 8, (total - free) >> 20]
}

#[test]
#[ignore = "needs a GPU"]
fn temporaries_do_not_leak_gpu() -> Result<()> {
    let this = Existing::new();
    let (before, mut graph) = (memory_in_use(&this)[1], Graph::new(&this.device));
    for _ in 0..3 {
        let scratch = this.device.temporary::<u8>(256 << 20)?;
        graph.fill(1, &scratch)?;
    }
    for _ in 0..if is_simulated(&this.device) { 3 } else { 100 } {
        let mut executable = graph.compile_with(&Options::new().wait(true))?;
        executable.run()?;
        assert!(memory_in_use(&this)[1] < before + 300);
    }
    assert!(memory_in_use(&this)[1] < before + 16);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn memory_stays_flat_over_ten_thousand_rounds_on_eight_threads_gpu() {
    let users: Vec<Existing> = (0..8).map(|_| Existing::new()).collect();
    let kernel = common(&users[0].device, "triple_plus");
    let round = |this: &Existing| -> Result<()> {
        let (x, scratch, own) = (this.device.upload(&[1])?, this.device.temporary::<i32>(1)?, this.clone());
        let (address, mut graph) = (x.address()?, Graph::new(&this.device));
        graph.repeat(4, |g, step| {
            launch!(g, kernel.threads(1), (&x, &scratch, 1, step)).and_then(|()| g.copy(&scratch, &x))
        })?;
        // SAFETY: the code touches the buffer that it declares.
        unsafe {
            graph.capture(&this.stream, Uses::new().writes(&x), move |_| own.mix(address, address, 4))
        }?;
        graph.compile_with(&Options::new().wait(true))?.run()?;
        assert_eq!(x.to_vec()?, [mixed(1, 0..5)]);
        Ok(())
    };
    let after = |rounds: usize| {
        std::thread::scope(|threads| {
            users.iter().for_each(|this| {
                drop(threads.spawn(move || (0..rounds / 8).for_each(|_| round(this).unwrap())))
            })
        });
        memory_in_use(&users[0])
    };
    let (warm, end) = (after(1000), after(10_000));
    println!("host and device MiB: {warm:?} after warming up, {end:?} after 10,000 more rounds");
    assert!(end[0] < warm[0] + 8 && end[1] < warm[1] + 8);
}
