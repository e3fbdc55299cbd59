//! What a file cannot hold is named when saving, and the old file stays.

use cudarc::driver::sys;
use graphlaunch::{Graph, KernelCollector, Mode, Options, Result, SaveOptions, Uses};

use super::{Module, alone, ints, load, scratch_file};
use crate::capture::Existing;
use crate::support::assert_mentions;

#[track_caller]
fn assert_refused(graph: &Graph, parts: &[&str]) {
    let (folder, path) = scratch_file();
    std::fs::write(&path, "the old file").unwrap();
    assert_mentions(graph.save(&path).unwrap_err(), parts);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "the old file");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_loaded_before_collecting_needs_a_plain_launch_gpu() -> Result<()> {
    let (_alone, (_folder, path), this) = (alone(), scratch_file(), Existing::new());
    let x = this.device.upload(&[1])?.named("x");
    let address = x.address()?;
    let graph = this.graph(1, Uses::new().writes(&x), move |this, _| this.mix(address, address, 2));
    assert_refused(&graph, &["captured kernel mix", "KernelCollector"]);

    let _collector = KernelCollector::start()?;
    graph.compile_with(&Options::new().mode(Mode::Plain))?.run()?;
    graph.save(&path)?;
    let loaded = load(&path)?;
    loaded.graph().compile()?.run()?;
    assert_eq!(ints(&loaded, "x")?, [17]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn saving_names_what_it_cannot_carry_gpu() -> Result<()> {
    extern "C" fn nothing(_: *mut std::ffi::c_void) {}

    let (_alone, _collector, this) = (alone(), KernelCollector::start()?, Existing::new());
    let (module, x) = (Module::kernels(&this)?, this.device.upload(&[1])?.named("x"));
    let (address, uses) = (x.address()?, Uses::new().writes(&x));

    let callback = this.graph(1, uses.clone(), |this, _| {
        // SAFETY: the function does nothing.
        Ok(unsafe { sys::cuLaunchHostFunc(this.own.cu_stream(), Some(nothing), std::ptr::null_mut()) }
            .result()?)
    });
    assert_refused(&callback, &["capture.rs:", "a host callback"]);

    let table = this.device.upload(&[0, address])?.named("table");
    let entry = table.address()? + 8;
    let stored = this.graph(1, uses.clone().reads(&table), move |this, _| {
        module.launch(&this.own, "follow", &[&entry.to_le_bytes(), &address.to_le_bytes()])
    });
    assert_refused(&stored, &["`table`", "at byte 8", "a stored pointer to `x`"]);

    let pinned = this.device.pinned::<i32>(1)?;
    let on_host = pinned.address()?;
    let host = this.graph(1, uses.clone().keeps(pinned), move |this, _| this.mix(on_host, address, 0));
    assert_refused(&host, &["argument 1 of mix", "pinned host memory"]);

    let (mut counting, own) = (Graph::new(&this.device), this.clone());
    counting.repeat(3, |g, step| {
        // SAFETY: the code touches the buffer that it declares.
        unsafe {
            g.capture(&this.stream, uses.clone().value(step), move |scope| {
                own.mix(address, address, scope.integer(step)? as i32)
            })
        }
    })?;
    assert_refused(&counting, &["a value that changes"]);

    let conditional = this.graph(1, uses.clone(), |this, _| {
        let (mut status, mut graph, mut handle) =
            (sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, std::ptr::null_mut(), 0);
        let (context, none) = (this.own.context().cu_ctx(), std::ptr::null_mut::<()>());
        // SAFETY: the stream is being captured, and zeros are an IF node's other parameters.
        unsafe {
            sys::cuStreamGetCaptureInfo_v3(
                this.own.cu_stream(),
                &mut status,
                none.cast(),
                &mut graph,
                none.cast(),
                none.cast(),
                none.cast(),
            )
            .result()?;
            sys::cuGraphConditionalHandleCreate(&mut handle, graph, context, 0, 1).result()?;
            let mut params = sys::CUgraphNodeParams {
                type_: sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
                ..std::mem::zeroed()
            };
            let condition = &mut params.__bindgen_anon_1.conditional;
            (condition.handle, condition.size, condition.ctx) = (handle, 1, context);
            Ok(sys::cuGraphAddNode_v2(
                &mut std::ptr::null_mut(),
                graph,
                none.cast(),
                none.cast(),
                0,
                &mut params,
            )
            .result()?)
        }
    });
    assert_refused(&conditional, &["a conditional node"]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn the_proof_finds_a_pointer_that_was_missed_gpu() -> Result<()> {
    let (_alone, _collector, this) = (alone(), KernelCollector::start()?, Existing::new());
    let (module, x, y) =
        (Module::kernels(&this)?, this.device.upload(&[5])?, this.device.zeros::<i64>(1)?.named("y"));
    let (from, to, uses) = (x.address()?, y.address()?.to_le_bytes(), Uses::new().reads(&x).writes(&y));

    let disguised = this.graph(1, uses.clone(), move |this, _| {
        module.launch(&this.own, "disguised", &[&(!from).to_le_bytes(), &to])
    });
    assert_refused(&disguised, &["in a fresh process at other addresses", "disguised pointer"]);

    let timed = this.graph(1, uses, move |this, _| module.launch(&this.own, "timed", &[&to]));
    assert_refused(&timed, &["two runs of the graph itself", "`y`"]);
    assert_eq!(y.to_vec()?, [0]);
    let (_folder, path) = scratch_file();
    timed.save_with(path, &SaveOptions::new().verify(false))
}
