//! Stream capture, with cudarc as the code that exists already. Each test needs a GPU.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg, sys};
use graphlaunch::{Device, Graph, Options, Result, Stream, Uses, Verdict};

use crate::support::{all_forms, assert_mentions, common};

const KERNELS: &str = r#"extern "C" __global__ void mix(const int* from, int* to, int amount) { *to = (*from * 3 + amount) % 10007; }"#;

const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

/// A cudarc context with event tracking on, as it is by default.
#[derive(Clone)]
pub struct Existing {
    pub device: Device,
    pub own: Arc<CudaStream>,
    pub stream: Stream,
    mix: CudaFunction,
}

impl Existing {
    pub fn new() -> Self {
        let context = CudaContext::new(0).unwrap();
        let (device, own) = (Device::from_cudarc(&context).unwrap(), context.new_stream().unwrap());
        let mix = context
            .load_module(cudarc::nvrtc::compile_ptx(KERNELS).unwrap())
            .unwrap()
            .load_function("mix")
            .unwrap();
        Self { stream: device.cudarc_stream(&own).unwrap(), device, own, mix }
    }

    pub fn mix_on(&self, stream: &CudaStream, from: u64, to: u64, amount: i32) -> Result<()> {
        // SAFETY: the tests pass the addresses of live one-element buffers.
        unsafe { stream.launch_builder(&self.mix).arg(&from).arg(&to).arg(&amount).launch(ONE_THREAD) }?;
        Ok(())
    }

    pub fn mix(&self, from: u64, to: u64, amount: i32) -> Result<()> {
        self.mix_on(&self.own, from, to, amount)
    }

    /// A graph of `passes` passes of captured code.
    pub fn graph(
        &self,
        passes: u32,
        uses: Uses,
        mut code: impl FnMut(&Self, &graphlaunch::CaptureScope<'_>) -> Result<()> + Send + 'static,
    ) -> Graph {
        let (mut graph, this) = (Graph::new(&self.device), self.clone());
        // SAFETY: the tests' code keeps to what it declares, or else races harmlessly.
        graph
            .repeat(passes, |g, _| unsafe { g.capture(&self.stream, uses, move |scope| code(&this, scope)) })
            .unwrap();
        graph
    }

    /// Fails unless capturing and allocating still work.
    fn assert_healthy(&self) {
        let x = self.device.upload(&[1]).unwrap();
        let address = x.address().unwrap();
        self.graph(3, Uses::new().writes(&x), move |this, _| this.mix(address, address, 0))
            .compile_with(&Options::new().wait(true))
            .unwrap()
            .run()
            .unwrap();
        assert_eq!(x.to_vec().unwrap(), [27]);
        assert_eq!(self.own.clone_dtoh(&self.own.alloc_zeros::<u8>(2).unwrap()).unwrap(), [0, 0]);
    }
}

pub fn mixed(start: i32, amounts: impl IntoIterator<Item = i32>) -> i32 {
    amounts.into_iter().fold(start, |x, amount| (x * 3 + amount) % 10007)
}

#[test]
#[ignore = "needs a GPU"]
fn captures_are_batched_beside_recorded_steps_gpu() -> Result<()> {
    let this = Existing::new();
    let kernel = common(&this.device, "triple_plus");
    for (options, style) in all_forms()
        .into_iter()
        .chain([Options::new().batch(3)])
        .flat_map(|options| [0, 1, 2].map(|style| (options.clone(), style)))
    {
        let (x, y, mut graph) =
            (this.device.upload(&[1])?, this.device.zeros::<i32>(1)?, Graph::new(&this.device));
        graph.repeat(501, |g, step| {
            let (own, from, to, uses) =
                (this.clone(), x.clone(), y.clone(), Uses::new().writes(&x).writes(&y));
            // SAFETY: the code touches the two buffers that it declares.
            unsafe {
                match style {
                    0 => {
                        g.capture(&this.stream, uses, move |scope| {
                            own.mix(scope.address(&from)?, scope.address(&to)?, 1)
                        })?;
                        g.launch(kernel.threads(1), (&y, &x, 1, step))?;
                        g.swap(&x, &y).and_then(|()| g.copy(&y, &x))
                    }
                    1 => g.capture(&this.stream, uses.value(step % 2), move |scope| {
                        let (phase, buffers) =
                            (scope.integer(step % 2)? as usize, [from.address()?, to.address()?]);
                        own.mix(buffers[phase], buffers[1 - phase], 1)
                    }),
                    _ => g.capture(&this.stream, uses.value(step), move |scope| {
                        own.mix(from.address()?, from.address()?, scope.integer(step)? as i32)
                    }),
                }
            }
        })?;
        let stats = graph.compile_with(&options)?.run()?;
        match style {
            0 => assert_eq!(x.to_vec()?, [mixed(1, (0..501).flat_map(|step| [1, step]))]),
            1 => assert_eq!(y.to_vec()?, [mixed(1, [1; 501])]),
            _ => assert_eq!(x.to_vec()?, [mixed(1, 0..501)]),
        }
        assert!(style != 1 || stats.patches() == 0 || format!("{options:?}").contains("Some(3)"));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn code_that_ignores_a_swap_is_refused_gpu() -> Result<()> {
    let this = Existing::new();
    let (x, y, mut graph) =
        (this.device.upload(&[1])?.named("x"), this.device.zeros::<i32>(1)?, Graph::new(&this.device));
    let (own, address) = (this.clone(), x.address()?);
    graph.swap(&x, &y)?;
    // SAFETY: the address is of a live buffer.
    unsafe { graph.capture(&this.stream, Uses::new().writes(&x), move |_| own.mix(address, address, 1)) }?;
    assert_mentions(graph.compile().unwrap_err(), &["capture.rs:", "`x` is swapped", "did not ask"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_frozen_scalar_is_named_gpu() -> Result<()> {
    let (this, mut step) = (Existing::new(), 0);
    let x = this.device.upload(&[1])?;
    let address = x.address()?;
    let graph = this.graph(10, Uses::new().writes(&x), move |this, _| {
        step += 1;
        this.mix(address, address, step)
    });
    let check = graph.check(&Options::new())?;
    assert_eq!(check.verdict(), Verdict::Frozen);
    assert_mentions(check, &["capture.rs:", "argument 3 of `mix` was 0x1", "and then 0x2"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn work_that_escapes_the_capture_is_never_a_quiet_success_gpu() -> Result<()> {
    let this = Existing::new();
    let (x, elsewhere) = (this.device.upload(&[1])?, this.own.context().new_stream()?);
    let (address, other) = (x.address()?, elsewhere.clone());
    let all_escape =
        this.graph(1, Uses::new().writes(&x), move |this, _| this.mix_on(&other, address, address, 1));
    assert_mentions(all_escape.compile().unwrap_err(), &["capture.rs:", "queued nothing"]);

    let one_escapes = this.graph(4, Uses::new().writes(&x), move |this, _| {
        this.mix(address, address, 1)?;
        this.mix_on(&elsewhere, address, address, 2)?;
        this.mix(address, address, 3)
    });
    let check = one_escapes.check(&Options::new())?;
    assert_eq!(check.verdict(), Verdict::Different);
    assert_mentions(check, &["capture", "another stream"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_from_a_host_vector_is_refused_gpu() -> Result<()> {
    let this = Existing::new();
    let x = this.device.zeros::<i32>(4)?;
    let address = x.address()?;
    let graph = this.graph(1, Uses::new().writes(&x), move |this, _| {
        // SAFETY: the buffer has room for the four elements.
        Ok(unsafe { cudarc::driver::result::memcpy_htod_async(address, &[7; 4], this.own.cu_stream()) }?)
    });
    assert_mentions(graph.compile().unwrap_err(), &["capture.rs:", "ordinary host memory", "pinned"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_read_back_in_captured_code_is_explained_gpu() -> Result<()> {
    let this = Existing::new();
    let x = this.device.upload(&[1])?;
    let (address, own) = (x.address()?, x.clone());
    let through_cuda = this.graph(2, Uses::new().writes(&x), move |this, _| {
        this.mix(address, address, 1)?;
        let _ = this.own.synchronize();
        this.mix(address, address, 1)
    });
    assert_mentions(
        through_cuda.compile().unwrap_err(),
        &["capture.rs:", "waited for the GPU", "`host` step"],
    );
    let (read, line) = (move || own.to_vec().map(drop), line!());
    let through_us = this.graph(2, Uses::new().writes(&x), move |_, _| read());
    assert_mentions(
        through_us.compile().unwrap_err(),
        &[&format!("capture.rs:{line}"), "inside captured code", "`read_back`"],
    );
    let default = this.device.cudarc_stream(&this.own.context().default_stream())?;
    // SAFETY: it is refused.
    assert_mentions(
        unsafe { Graph::new(&this.device).capture(&default, Uses::new(), |_| Ok(())) }.unwrap_err(),
        &["default stream"],
    );
    this.assert_healthy();
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_failed_capture_does_not_poison_the_process_gpu() -> Result<()> {
    let this = Existing::new();
    let (x, side) = (this.device.upload(&[1, 1])?, this.own.context().new_stream()?);
    let address = x.address()?;
    for (ending, message) in [(0, "panicked: on purpose"), (1, "gave up"), (2, "did not join"), (3, "")] {
        let forked = side.clone();
        let graph = this.graph(5, Uses::new().writes(&x), move |this, _| {
            forked.join(&this.own)?;
            this.mix(address, address, 1)?;
            this.mix_on(&forked, address + 4, address + 4, 2)?;
            match ending {
                0 => panic!("on purpose"),
                1 => Err(graphlaunch::Error::other("gave up")),
                2 => Ok(()),
                _ => Ok(this.own.join(&forked)?),
            }
        });
        match graph.compile_with(&Options::new().wait(true)) {
            Ok(mut executable) => drop(executable.run()?),
            Err(error) => assert_mentions(error, &["capture.rs:", message]),
        }
        side.synchronize()?;
        this.assert_healthy();
    }
    assert_eq!(x.to_vec()?, [mixed(1, [1; 5]), mixed(1, [2; 5])]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn cudarc_tracking_events_are_not_captured_gpu() -> Result<()> {
    let this = Existing::new();
    let (source, target) =
        (Arc::new(this.own.clone_htod(&[5])?), this.device.adopt(this.own.clone_htod(&[0])?)?);
    let (read, written) = (source.clone(), target.clone());
    let graph = this.graph(3, Uses::new().writes(&target), move |this, scope| {
        let mut to = scope.cudarc(&written)?;
        // SAFETY: both slices have one element.
        unsafe {
            this.own.launch_builder(&this.mix).arg(&*read).arg(&mut to.view_mut()).arg(&1).launch(ONE_THREAD)
        }?;
        Ok(())
    });
    let mut executable = graph.compile_with(&Options::new().wait(true))?;
    executable.run()?;
    assert_eq!(target.to_vec()?, [16]);
    target.with_cudarc(&this.own, |view| this.own.memcpy_htod(&[99], view))??;
    assert_eq!(target.to_vec()?, [99]);
    assert!(this.own.context().is_event_tracking());
    drop((executable, graph));
    assert_eq!(this.own.clone_dtoh(&*source)?, [5]);
    drop((source, target));
    this.own.context().check_err()?;
    this.assert_healthy();
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn capture_does_not_break_other_threads_gpu() -> Result<()> {
    let (this, other, done) = (Existing::new(), Existing::new(), std::sync::atomic::AtomicBool::new(false));
    let x = this.device.upload(&[1])?;
    let address = x.address()?;
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let legacy = other.own.context().default_stream();
            while !done.load(std::sync::atomic::Ordering::Relaxed) {
                let y = other.device.upload(&[2]).unwrap();
                other.mix_on(&legacy, y.address().unwrap(), y.address().unwrap(), 1).unwrap();
                assert_eq!(legacy.clone_dtoh(&legacy.alloc_zeros::<u8>(1).unwrap()).unwrap(), [0]);
                legacy.synchronize().unwrap();
                assert_eq!(y.to_vec().unwrap(), [7]);
            }
        });

        let recorded = (0..500).try_for_each(|_| {
            let graph = this.graph(2, Uses::new().writes(&x), move |this, _| {
                (0..3).try_for_each(|_| this.mix(address, address, 1))
            });
            graph.compile_with(&Options::new().wait(true))?.run().map(drop)
        });
        done.store(true, std::sync::atomic::Ordering::Relaxed);
        recorded
    })?;
    assert_eq!(x.to_vec()?, [mixed(1, [1; 3000])]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn graphs_are_adopted_and_added_to_foreign_captures_gpu() -> Result<()> {
    let this = Existing::new();
    let (x, y, flag) = (this.device.upload(&[1])?, this.device.zeros::<i32>(1)?, this.device.upload(&[1])?);
    let (address, kernel) = (x.address()?, common(&this.device, "triple_plus"));
    let capture = |code: &mut dyn FnMut() -> Result<()>| -> Result<_> {
        this.own.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        code()?;
        Ok(this
            .own
            .end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?
            .unwrap())
    };

    let (foreign, mut graph) = (capture(&mut || this.mix(address, address, 4))?, Graph::new(&this.device));
    // SAFETY: the graph touches `x` alone, and its kernel stays loaded.
    graph.repeat(30, |g, _| unsafe { g.adopt(foreign.cu_graph().cast(), Uses::new().writes(&x)) })?;
    drop(foreign);
    all_forms().iter().try_for_each(|options| graph.compile_with(options)?.run().map(drop))?;
    assert_eq!(x.to_vec()?, [mixed(1, [4; 120])]);

    let mut graph = Graph::new(&this.device);
    graph.repeat(3, |g, step| {
        launch!(g, kernel.threads(1), (&x, &y, 1, step)).and_then(|()| g.swap(&x, &y))
    })?;
    graph.when(&flag, |g| {
        launch!(g, kernel.threads(1).block(1), (&x, &y, 1, 9)).and_then(|()| g.copy(&y, &x))
    })?;
    let mut executable = graph.compile()?;
    let outer = capture(&mut || {
        this.mix(address, address, 7)?;
        assert_mentions(executable.enqueue(&this.stream).unwrap_err(), &["add_to_capture"]);
        // SAFETY: the executable outlives the captured graph.
        unsafe { executable.add_to_capture(&this.stream) }?;
        this.mix(address, address, 8)
    })?;
    x.write(&[1])?;
    (0..2).try_for_each(|_| outer.launch())?;
    this.own.synchronize()?;
    assert_eq!(x.to_vec()?, [mixed(1, [7, 0, 1, 2, 9, 8].repeat(2))]);
    Ok(())
}

#[test]
fn the_simulator_says_that_a_capture_needs_a_gpu() {
    let device = crate::support::simulator();
    let mut graph = Graph::new(&device);
    // SAFETY: the code does nothing.
    unsafe { graph.capture(&device.stream().unwrap(), Uses::new(), |_| Ok(())) }.unwrap();
    assert_mentions(graph.compile().unwrap_err(), &["capture.rs:", "needs a GPU"]);
}
