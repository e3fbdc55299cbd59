//! Captured steps in archives. All but the fixture's test need a GPU, and CUPTI.

mod entries;
mod refusals;
mod steps;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::sys::{self, CUlaunchAttributeID as Id};
use cudarc::driver::{CudaStream, DevicePtr, result};
use graphlaunch::{
    Archive, Buffer, Device, ErrorKind, Graph, KernelCollector, LoadedPlan, Result, SaveOptions, Uses,
};

use crate::capture::{Existing, mixed};
use crate::support::{all_forms, assert_mentions, common, cubin, gpu, simulator};

/// Saved on an H200 from the graph of `every_kind_of_node`.
const FIXTURE: &[u8] = include_bytes!("version-1-sm_90.glaunch");
/// What that graph leaves in `out` on its first run.
const FIRST_RESULT: [i32; 8] = [1128, 2256, 7, 7, 1128, 2256, 1000, 0];

/// Collecting is a state of the process, so these tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn scratch_file() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("captured.glaunch");
    (folder, path)
}

fn load(path: &Path) -> Result<LoadedPlan> {
    // SAFETY: the tests saved it.
    unsafe { Archive::open(path)?.load(&gpu()) }
}

fn ints(loaded: &LoadedPlan, name: &str) -> Result<Vec<i32>> {
    loaded.buffer(name)?.typed::<i32>()?.to_vec()
}

/// A module loaded through the driver, which stays for the rest of the process.
#[derive(Clone, Copy)]
struct Module(usize);

impl Module {
    fn load(this: &Existing, source: &str) -> Result<Self> {
        let (major, minor) = this.own.context().compute_capability()?;
        let options = vec![format!("-arch=compute_{major}{minor}")];
        let options = cudarc::nvrtc::CompileOptions { options, ..Default::default() };
        let ptx =
            std::ffi::CString::new(cudarc::nvrtc::compile_ptx_with_opts(source, options).unwrap().to_src())
                .unwrap();
        this.own.context().bind_to_thread()?;
        // SAFETY: it is terminated PTX.
        Ok(Self(unsafe { result::module::load_data(ptx.as_ptr().cast()) }? as usize))
    }

    fn kernels(this: &Existing) -> Result<Self> {
        Self::load(this, include_str!("kernels.cu"))
    }

    fn variable(self, name: &std::ffi::CStr) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the module is loaded.
        unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut 0, self.0 as _, name.as_ptr()) }.result()?;
        Ok(address)
    }

    fn launch(self, stream: &CudaStream, name: &str, arguments: &[&[u8]]) -> Result<()> {
        self.launch_with(stream, name, arguments, 0, &[])
    }

    /// With attributes, there are two blocks.
    fn launch_with(
        self,
        stream: &CudaStream,
        name: &str,
        arguments: &[&[u8]],
        shared: u32,
        attributes: &[(Id, [u32; 3])],
    ) -> Result<()> {
        let mut pointers: Vec<_> = arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect();
        // SAFETY: zeros are valid for these structs, and the tests give each kernel its arguments.
        unsafe {
            let attribute = |(id, words): &(Id, [u32; 3])| {
                let mut attribute = sys::CUlaunchAttribute { id: *id, ..std::mem::zeroed() };
                (&raw mut attribute.value).cast::<[u32; 3]>().write(*words);
                attribute
            };
            let mut attributes: Vec<_> = attributes.iter().map(attribute).collect();
            let function = result::module::get_function(self.0 as _, std::ffi::CString::new(name).unwrap())?;
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            sys::cuFuncSetAttribute(function, limit, shared as i32).result()?;
            let config = sys::CUlaunchConfig {
                gridDimX: if attributes.is_empty() { 1 } else { 2 },
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: 1,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: shared,
                hStream: stream.cu_stream(),
                attrs: attributes.as_mut_ptr(),
                numAttrs: attributes.len() as u32,
            };
            Ok(sys::cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), std::ptr::null_mut())
                .result()?)
        }
    }
}

/// Copies two rows of one word. Each side is an address and a pitch.
///
/// # Safety
/// Both sides must be device memory.
unsafe fn copy_two_rows(stream: sys::CUstream, from: [u64; 2], to: [u64; 2]) -> Result<()> {
    let mut copy = std::mem::MaybeUninit::<sys::CUDA_MEMCPY2D>::zeroed();
    let (at, kind) = (copy.as_mut_ptr(), sys::CUmemorytype::CU_MEMORYTYPE_DEVICE);
    // SAFETY: the fields that are left zero are not enums, and the caller vouches for the memory.
    unsafe {
        ((*at).srcMemoryType, (*at).srcDevice, (*at).srcPitch) = (kind, from[0], from[1] as usize);
        ((*at).dstMemoryType, (*at).dstDevice, (*at).dstPitch) = (kind, to[0], to[1] as usize);
        ((*at).WidthInBytes, (*at).Height) = (4, 2);
        Ok(sys::cuMemcpy2DAsync_v2(at, stream).result()?)
    }
}

/// A packed struct, module variables, memory of its own, attributes, a programmatic edge, a fill, a pitched copy
/// and an allocation.
fn every_kind_of_node(this: &Existing) -> Result<(Graph, Buffer<i32>)> {
    let (module, out) = (Module::kernels(this)?, this.device.zeros::<i32>(8)?.named("out"));
    let (own, to) = (this.own.clone_htod(&[1000])?, out.address()?);
    let own_address = own.device_ptr(&this.own).0;
    // SAFETY: the table has two elements.
    unsafe { result::memcpy_htod_sync(module.variable(c"table")?, &[10, 20]) }?;
    let attributes = match this.own.context().compute_capability()?.0 {
        9.. => vec![
            (Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, [2, 1, 1]),
            (Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, [1, 0, 0]),
        ],
        _ => Vec::new(),
    };
    let graph = this.graph(1, Uses::new().writes(&out).keeps(own), move |this, _| {
        let (stream, packed) =
            (this.own.cu_stream(), [&[7][..], &own_address.to_le_bytes(), &to.to_le_bytes()].concat());
        module.launch(&this.own, "gather", &[&packed])?;
        module.launch_with(&this.own, "clustered", &[&to.to_le_bytes()], 61_000, &attributes)?;
        // SAFETY: all of this stays inside `out`, `own` and the allocation.
        unsafe {
            sys::cuMemsetD32Async(to + 8, 7, 2, stream).result()?;
            let spare = result::malloc_async(stream, 64)?;
            copy_two_rows(stream, [to, 4], [spare, 32])?;
            copy_two_rows(stream, [spare, 32], [to + 16, 4])?;
            result::free_async(spare, stream)?;
            Ok(result::memcpy_dtod_async(to + 24, own_address, 4, stream)?)
        }
    });
    Ok((graph, out))
}

#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_node_is_carried_and_can_be_saved_again_gpu() -> Result<()> {
    let (_alone, collector, (_folder, path)) = (alone(), KernelCollector::start()?, scratch_file());
    let (graph, out) = every_kind_of_node(&Existing::new())?;
    graph.save(&path)?;
    drop(collector);
    assert_eq!(out.to_vec()?, [0; 8]);

    for options in all_forms() {
        let loaded = load(&path)?;
        loaded.graph().compile_with(&options)?.run()?;
        assert_eq!(ints(&loaded, "out")?, FIRST_RESULT);
    }
    let loaded = load(&path)?;
    assert_eq!(loaded.buffers().map(|(name, _)| name).collect::<Vec<_>>(), ["out"]);
    let (start, mut executable) = (loaded.graph().snapshot()?, loaded.graph().compile()?);
    executable.run()?;
    start.restore()?;
    executable.run()?;
    assert_eq!(ints(&loaded, "out")?, FIRST_RESULT);

    // The count of calls is in a module variable.
    loaded.save(&path)?;
    let again = load(&path)?;
    again.graph().compile()?.run()?;
    assert_eq!(ints(&again, "out")?[0], FIRST_RESULT[0] + 1);

    // The proof's run has left the original's variable as it was.
    graph.compile()?.run()?;
    assert_eq!(out.to_vec()?, FIRST_RESULT);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn captures_follow_swaps_temporaries_and_moving_views_gpu() -> Result<()> {
    let (_alone, _collector, (_folder, path)) = (alone(), KernelCollector::start()?, scratch_file());
    let (this, device) = (Existing::new(), gpu());
    let (x, y, log) =
        (device.upload(&[1])?.named("x"), device.zeros::<i32>(1)?, device.zeros::<i32>(7)?.named("log"));
    let (middle, kernel, mut graph) =
        (device.temporary::<i32>(1)?, common(&device, "triple_plus"), Graph::new(&device));
    graph.repeat(7, |g, step| {
        let (own, views) = (this.clone(), [(*x).clone(), (*middle).clone(), log.at(step)?]);
        let uses = Uses::new().reads(&views[0]).writes(&views[1]).writes(&views[2]);
        // SAFETY: the code touches the three views that it declares.
        unsafe {
            g.capture(&this.stream, uses, move |scope| {
                own.mix(scope.address(&views[0])?, scope.address(&views[1])?, 1)?;
                own.mix(scope.address(&views[1])?, scope.address(&views[2])?, 2)
            })
        }?;
        launch!(g, kernel.threads(1), (&log.at(step)?, &y, 1, step))?;
        g.swap(&x, &y)
    })?;
    graph.save(&path)?;
    assert_eq!((x.to_vec()?, log.to_vec()?), (vec![1], vec![0; 7]));

    let after = |steps: i32| mixed(1, (0..steps).flat_map(|step| [1, 2, step]));
    for options in all_forms() {
        let loaded = load(&path)?;
        loaded.graph().compile_with(&options)?.run()?;
        assert_eq!(ints(&loaded, "x")?, [after(7)]);
        assert_eq!(ints(&loaded, "log")?, (0..7).map(|step| mixed(after(step), [1, 2])).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn an_adopted_graph_keeps_two_kernels_of_one_name_apart_and_can_be_rebound_gpu() -> Result<()> {
    let (_alone, _collector, (_folder, path)) = (alone(), KernelCollector::start()?, scratch_file());
    let this = Existing::new();
    let source = |formula| format!(r#"extern "C" __global__ void step(int* x) {{ *x = {formula}; }}"#);
    let modules = [Module::load(&this, &source("*x * 10"))?, Module::load(&this, &source("*x + 3"))?];
    let x = this.device.upload(&[1])?;
    this.own.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    [1, 0, 1]
        .iter()
        .try_for_each(|which| modules[*which].launch(&this.own, "step", &[&x.address()?.to_le_bytes()]))?;
    let foreign = this
        .own
        .end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?
        .unwrap();
    let mut graph = Graph::new(&this.device);
    // SAFETY: the kernels stay loaded, and `x` is alive for as long as the graph.
    unsafe { graph.adopt(foreign.cu_graph().cast(), Uses::unknown()) }?;
    graph.save_with(&path, &SaveOptions::new().input("x", &x).output("x", &x))?;
    assert_eq!(x.to_vec()?, [1]);

    let (loaded, other) = (load(&path)?, this.device.upload(&[2, 0])?);
    let (own, mut executable) = (loaded.buffer("x")?.typed::<i32>()?, loaded.graph().compile()?);
    executable.run()?;
    // SAFETY: no kernel has the address stored.
    unsafe { executable.rebind(&own, &other.slice(..1)?) }?;
    executable.run()?;
    assert_eq!((own.to_vec()?, other.to_vec()?), (vec![43], vec![53, 0]));
    // SAFETY: as above.
    let misaligned = unsafe { executable.rebind(&own, &other.slice(1..)?) }.and_then(|()| executable.run());
    assert_mentions(misaligned.unwrap_err(), &["at a multiple of 16 bytes"]);
    Ok(())
}

#[test]
#[ignore = "needs a real GPU and cuBLAS"]
fn cublas_is_saved_though_its_kernels_were_loaded_before_real_gpu() -> Result<()> {
    const SIDE: i32 = 32;
    const DEPTH: i32 = 8192;
    let (_alone, (_folder, path), this) = (alone(), scratch_file(), Existing::new());
    let blas = Arc::new(CudaBlas::new(this.own.clone()).unwrap());
    let a = this.device.upload(&vec![1.0f32; (SIDE * DEPTH) as usize])?.named("a");
    let c = this.device.zeros::<f32>((SIDE * SIDE) as usize)?.named("c");
    let graph = this.graph(2, Uses::new().reads(&a).writes(&c), move |_, scope| {
        let (transa, transb, m, n, k) = (CUBLAS_OP_N, CUBLAS_OP_N, SIDE, SIDE, DEPTH);
        let config = GemmConfig { transa, transb, m, n, k, alpha: 1.0, lda: m, ldb: k, beta: 1.0, ldc: m };
        let (a, mut c) = (scope.cudarc(&a)?, scope.cudarc(&c)?);
        // SAFETY: the sizes are those of the buffers.
        unsafe { blas.gemm(config, &a.view(), &a.view(), &mut c.view_mut()) }
            .map_err(graphlaunch::Error::other)
    });
    graph.compile()?.run()?;
    graph.save(&path)?;

    let loaded = load(&path)?;
    loaded.buffer("a")?.typed::<f32>()?.write(&vec![2.0; (SIDE * DEPTH) as usize])?;
    loaded.graph().compile()?.run()?;
    assert_eq!(loaded.buffer("c")?.typed::<f32>()?.to_vec()?, [10.0 * DEPTH as f32; (SIDE * SIDE) as usize]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_librarys_kernel_is_saved_though_it_was_loaded_before_gpu() -> Result<()> {
    let (_alone, (_folder, path), this) = (alone(), scratch_file(), Existing::new());
    let cubin = cubin(&this.device, r#"extern "C" __global__ void step(int* x) { *x += 3; }"#);
    let (none, x) = (std::ptr::null_mut::<()>(), this.device.upload(&[1])?.named("x"));
    let (mut library, mut kernel, mut address) = (none.cast(), none.cast(), x.address()?);
    // SAFETY: it is a whole cubin that stays in memory, and there are no options.
    unsafe {
        let image = cubin.leak().as_ptr().cast();
        sys::cuLibraryLoadData(&mut library, image, none.cast(), none.cast(), 0, none.cast(), none.cast(), 0)
            .result()?;
        sys::cuLibraryGetKernel(&mut kernel, library, c"step".as_ptr()).result()?;
    }
    let kernel = kernel as usize;
    let graph = this.graph(2, Uses::new().writes(&x), move |this, _| {
        let (one, arguments) = ((1, 1, 1), &mut [(&raw mut address).cast()]);
        // SAFETY: the kernel touches `x` alone, and the driver takes a `CUkernel` in the place of a function.
        Ok(unsafe { result::launch_kernel(kernel as _, one, one, 0, this.own.cu_stream(), arguments) }?)
    });
    graph.compile()?.run()?;
    graph.save(&path)?;

    let loaded = load(&path)?;
    loaded.graph().compile()?.run()?;
    assert_eq!(ints(&loaded, "x")?, [13]);
    Ok(())
}

fn load_fixture(device: &Device) -> Result<LoadedPlan> {
    // SAFETY: it was saved from `every_kind_of_node`.
    unsafe { Archive::from_bytes(FIXTURE)?.load(device) }
}

#[test]
fn a_version_1_capture_opens_without_a_gpu_and_says_what_it_needs() -> Result<()> {
    let archive = Archive::from_bytes(FIXTURE)?;
    archive.check()?;
    assert_mentions(archive, &["out: i32[8]", "1 cubins, tied to sm_90", "1 x gather", "1 x clustered"]);
    let refusal = load_fixture(&simulator()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert_mentions(refusal, &["machine code for sm_90", "the simulator cannot run it"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_version_1_capture_runs_on_its_architecture_alone_gpu() -> Result<()> {
    if Existing::new().own.context().compute_capability()? == (9, 0) {
        let loaded = load_fixture(&gpu())?;
        loaded.graph().compile()?.run()?;
        assert_eq!(ints(&loaded, "out")?, FIRST_RESULT);
    } else {
        assert_mentions(load_fixture(&gpu()).unwrap_err(), &["machine code for sm_90", "save it again"]);
    }
    Ok(())
}
