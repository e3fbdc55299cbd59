//! Captures, replays, parameters and caches beside the same work done with the driver alone.
//! It needs a GPU: `cargo bench -p graphlaunch --bench existing_code`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg, sys};
use graphlaunch::{Buffer, Cache, Device, Graph, Kernel, Mode, Options, Result, Source, Stream, Uses, Value};
use rand::{Rng, SeedableRng};

const KERNEL: &str = r#"extern "C" __global__ void add(float* x, int n, float amount) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] += amount;
}

extern "C" __global__ void add_up_to(float* x, const unsigned* n, float amount) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < *n) x[i] += amount;
}"#;

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // Not an atomic addition, which would slow what is being timed; only one thread allocates.
        ALLOCATIONS.store(ALLOCATIONS.load(Relaxed) + 1, Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Rig {
    device: Device,
    own: Arc<CudaStream>,
    stream: Stream,
    function: CudaFunction,
    kernel: Kernel,
    x: Buffer<f32>,
    address: u64,
}

/// Runs two contestants in turn, and gives the median of the microseconds that each reports.
fn race(
    rounds: usize,
    mut one: impl FnMut() -> Result<f64>,
    mut other: impl FnMut() -> Result<f64>,
) -> Result<(f64, f64)> {
    let mut times = (0..rounds).map(|_| Ok((one()?, other()?))).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    times.0.sort_by(f64::total_cmp);
    times.1.sort_by(f64::total_cmp);
    Ok((times.0[rounds / 2], times.1[rounds / 2]))
}

fn microseconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    work().map(|()| start.elapsed().as_secs_f64() * 1e6)
}

impl Rig {
    /// The code that exists already: `count` launches through cudarc.
    fn launches(&self, count: usize, len: u32) -> Result<()> {
        let config =
            LaunchConfig { grid_dim: (len.div_ceil(256), 1, 1), block_dim: (256, 1, 1), shared_mem_bytes: 0 };
        for _ in 0..count {
            // SAFETY: no length here is past the buffer's.
            unsafe {
                self.own.launch_builder(&self.function).arg(&self.address).arg(&len).arg(&1f32).launch(config)
            }?;
        }
        Ok(())
    }

    fn capture(self: &Arc<Self>, graph: &mut Graph, count: usize, len: u32) -> Result<()> {
        let rig = self.clone();
        // SAFETY: the launches touch the buffer that is declared.
        unsafe { graph.capture(&self.stream, Uses::new().writes(&self.x), move |_| rig.launches(count, len)) }
    }

    fn record(&self, graph: &mut Graph, len: u32, amount: impl Into<Value>) -> Result<()> {
        // SAFETY: no length here is past the buffer's.
        unsafe { graph.launch(self.kernel.threads(len), (&self.x, len, amount.into())) }
    }

    /// Host time for each of 200 calls that queue work.
    fn queueing(&self, mut call: impl FnMut(u32) -> Result<()>) -> Result<f64> {
        let time = microseconds(|| (0..200).try_for_each(&mut call))?;
        self.stream.synchronize().map(|()| time / 200.0)
    }

    fn captured_loop(self: &Arc<Self>) -> Result<()> {
        self.own.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        self.launches(400, 1000)?;
        let by_hand = self
            .own
            .end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?
            .expect("a graph");
        let mut graph = Graph::new(&self.device);
        graph.repeat(2000, |g, _| self.capture(g, 4, 1000))?;
        let mut ours = graph.compile_with(&Options::new().wait(true))?;
        let replay =
            || Ok((0..20).try_for_each(|_| by_hand.launch()).and_then(|()| self.own.synchronize())?);
        let (hand, ours) = race(15, || microseconds(replay), || microseconds(|| ours.run().map(drop)))?;
        println!(
            "a captured pass of 4 kernels: {:.3} us in a hand-made batch of 100, {:.3} us ours, {:.3}x",
            hand / 2000.0,
            ours / 2000.0,
            hand / ours
        );
        Ok(())
    }

    fn replay(&self) -> Result<()> {
        let mut graph = Graph::new(&self.device);
        (0..2).try_for_each(|_| self.record(&mut graph, 32, 1.0))?;
        let mut executable = graph.compile_with(&Options::new().batch(1).wait(true))?;
        let (raw, stream) = (executable.raw_graphs()[0].1, self.device.stream()?);
        let (handle, mut allocations) = (stream.as_raw().expect("a GPU's stream"), 0);
        executable.enqueue(&stream)?;
        let finished = |time: Result<f64>| stream.synchronize().and(time);
        // SAFETY: the executable keeps this graph, which it never needs to replace, and the memory.
        let launch = |_| Ok(unsafe { sys::cuGraphLaunch(raw.cast(), handle.cast()) }.result()?);
        let (driver, ours) = race(
            51,
            || finished(self.queueing(launch)),
            || {
                let before = ALLOCATIONS.load(Relaxed);
                let time = self.queueing(|_| executable.enqueue(&stream).map(drop));
                allocations += ALLOCATIONS.load(Relaxed) - before;
                finished(time)
            },
        )?;
        println!(
            "host time of a replay: {driver:.3} us raw, {ours:.3} us ours, with {allocations} allocations in 10,200"
        );
        Ok(())
    }

    fn parameter(&self, users: u32) -> Result<()> {
        let mut graph = Graph::new(&self.device);
        let amount = graph.parameter("amount", 0.0)?;
        let amount_of = |node| if node % (1000 / users) == 0 { amount.into() } else { Value::from(1) };
        (0..1000).try_for_each(|node| self.record(&mut graph, 32, amount_of(node)))?;
        let (executable, mut value) = (RefCell::new(graph.compile_with(&Options::new().wait(true))?), 0);
        let once = |value: Option<i32>| {
            let executable = &mut *executable.borrow_mut();
            let time = microseconds(|| {
                value.map_or(Ok(()), |value| executable.set("amount", value))?;
                executable.enqueue(&self.stream).map(drop)
            });
            self.stream.synchronize().and(time)
        };
        let changed = || {
            value += 1;
            once(Some(value))
        };
        let (without, with) = race(201, || once(None), changed)?;
        let raw = self.raw_patches(executable.borrow().raw_graphs()[0], users)?;
        println!(
            "changing a parameter that {users} of 1,000 nodes use: {:.2} us for each; the driver alone {:.2}",
            (with - without) / f64::from(users),
            raw / f64::from(users)
        );
        Ok(())
    }

    /// What patching `count` nodes by hand adds to a replay. Their last argument is the amount.
    fn raw_patches(&self, (graph, executable): (*mut c_void, *mut c_void), count: u32) -> Result<f64> {
        let (mut nodes, mut total) = (vec![std::ptr::null_mut(); 1000], 1000);
        // SAFETY: the caller's executable keeps the graph, which has that many nodes.
        unsafe { sys::cuGraphGetNodes(graph.cast(), nodes.as_mut_ptr(), &mut total) }.result()?;
        // SAFETY: zeros are valid for every field.
        let mut params = unsafe { std::mem::zeroed::<sys::CUDA_KERNEL_NODE_PARAMS>() };
        // SAFETY: every node is a launch, and the last has the waiting twin, which suits any of them.
        unsafe { sys::cuGraphKernelNodeGetParams_v2(nodes[999], &mut params) }.result()?;
        let once = |count: u32, amount: f32| {
            let mut arguments = [
                (&raw const self.address).cast(),
                (&32 as *const i32).cast(),
                (&raw const amount).cast::<c_void>(),
            ];
            let params =
                sys::CUDA_KERNEL_NODE_PARAMS { kernelParams: arguments.as_mut_ptr().cast(), ..params };
            // SAFETY: the arguments are the kernel's, and the caller's executable keeps the graph and the memory.
            let time = microseconds(|| unsafe {
                for node in nodes.iter().step_by(1000 / count.max(1) as usize).take(count as usize) {
                    sys::cuGraphExecKernelNodeSetParams_v2(executable.cast(), *node, &params).result()?;
                }
                Ok(sys::cuGraphLaunch(executable.cast(), self.own.cu_stream()).result()?)
            });
            self.own.synchronize().map_err(Into::into).and(time)
        };
        let mut amount = 0.0;
        let changed = || {
            amount += 1.0;
            once(count, amount)
        };
        race(201, || once(0, 0.0), changed).map(|(without, with)| with - without)
    }

    /// Two ways to make 2,000 synchronised calls with lengths from 1 to 4,096, which take turns every 50.
    fn shapes(one: impl FnMut(u32) -> Result<()>, other: impl FnMut(u32) -> Result<()>) -> Result<String> {
        fn turns(mut call: impl FnMut(u32) -> Result<()>) -> impl FnMut() -> Result<f64> {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
            move || Ok(microseconds(|| (0..50).try_for_each(|_| call(random.random_range(1..=4096))))? / 50.0)
        }
        let (plain, cached) = race(40, turns(one), turns(other))?;
        Ok(format!("{plain:.1} us, and {cached:.1} us cached, {:+.1}%", 100.0 * (cached / plain - 1.0)))
    }

    fn thrashing(self: &Arc<Self>, kernels: usize) -> Result<()> {
        let new_cache = || Cache::new(&self.device, 16, Options::new());
        let mut cache = new_cache();
        let directly = |len| self.launches(kernels, len).and_then(|()| Ok(self.own.synchronize()?));
        let cached = |len| cache.get(len, |graph| self.capture(graph, kernels, len))?.run().map(drop);
        println!(
            "a new shape on each call of {kernels} captured kernels: directly {}",
            Self::shapes(directly, cached)?
        );

        let mut cache = new_cache();
        let record = |graph: &mut Graph, len| (0..kernels).try_for_each(|_| self.record(graph, len, 1.0));
        let plainly = |len| {
            let mut graph = Graph::new(&self.device);
            record(&mut graph, len)?;
            graph.compile_with(&Options::new().mode(Mode::Plain))?.run().map(drop)
        };
        let cached = |len| cache.get(len, |graph| record(graph, len))?.run().map(drop);
        println!("the same recorded: in mode plain {}", Self::shapes(plainly, cached)?);

        let mut cache = Cache::new(&self.device, 16, Options::new());
        let add = self.device.load(Source::cuda("add.cu", KERNEL))?.kernel("add_up_to")?;
        let record = |graph: &mut Graph, bucket, len: &Buffer<u32>| {
            // SAFETY: the kernel stays below the length, which is at most the buffer's.
            (0..kernels).try_for_each(|_| unsafe { graph.launch(add.threads(bucket), (&self.x, len, 1.0)) })
        };
        let bucketed = |len| cache.get_bucket(len, record)?.run().map(drop);
        println!("the same in buckets: directly {}", Self::shapes(directly, bucketed)?);
        Ok(())
    }
}

fn main() -> Result<()> {
    let device = Device::cuda(0)?;
    let context = CudaContext::new(0)?;
    let (own, x) = (context.new_stream()?, device.zeros(4096)?);
    let function = context
        .load_module(cudarc::nvrtc::compile_ptx(KERNEL).map_err(graphlaunch::Error::other)?)?
        .load_function("add")?;
    let kernel = device.load(Source::cuda("add.cu", KERNEL))?.kernel("add")?;
    let rig = Arc::new(Rig {
        stream: device.cudarc_stream(&own)?,
        address: x.address()?,
        device,
        own,
        function,
        kernel,
        x,
    });
    rig.captured_loop()?;
    rig.replay()?;
    [1, 10, 100, 1000].into_iter().try_for_each(|users| rig.parameter(users))?;
    [5, 30].into_iter().try_for_each(|kernels| rig.thrashing(kernels))
}
