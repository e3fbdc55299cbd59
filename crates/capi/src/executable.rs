//! Plans on a device.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_void};

use graphlaunch::fronts_only::{BufferExt, EventExt, input_error};
use graphlaunch::{Buffer, Event, LoadedPlan, Result, Stream, Untyped};

use crate::pointers::{null, take_back, target, text};
use crate::status::{Status, c_string, guard};

/// A compiled plan with its buffers.
pub struct Executable {
    compiled: graphlaunch::Executable,
    plan: LoadedPlan,
    /// The caller's memory, by the name of the buffer that it stands for.
    bound: HashMap<String, Buffer<Untyped>>,
    /// Queued runs go here, joined to the caller's stream by the event, so that the caller may destroy
    /// that stream at any time.
    stream: Stream,
    event: Event,
    report: CString,
}

impl Executable {
    pub(crate) fn new(plan: LoadedPlan) -> Result<Self> {
        let device = plan.graph().device();
        let (compiled, stream, event) = (plan.graph().compile()?, device.stream()?, device.event()?);
        Ok(Self { compiled, plan, bound: HashMap::new(), stream, event, report: CString::default() })
    }

    /// The memory that runs use for the buffer `name`, which must have `bytes` bytes.
    fn memory(&self, name: &str, bytes: Option<usize>) -> Result<Buffer<Untyped>> {
        let buffer = self.bound.get(name).cloned().map_or_else(|| self.plan.buffer(name), Ok)?;
        if buffer.is_temporary() {
            return Err(input_error(format!("`{name}` is temporary, so it has no memory outside a run")));
        }
        match bytes.filter(|bytes| *bytes != size(&buffer)) {
            Some(bytes) => Err(input_error(format!(
                "`{name}` is {}{:?}, which is {} bytes, but `bytes` is {bytes}",
                buffer.element_type(),
                buffer.shape(),
                size(&buffer)
            ))),
            None => Ok(buffer),
        }
    }

    /// Waits for the caller's work on bound memory, as cudaMemcpy would.
    fn follow_the_default_stream(&self) -> Result<()> {
        if self.bound.is_empty() || self.plan.graph().device().is_simulator() {
            return Ok(());
        }
        // SAFETY: the legacy stream is always alive.
        unsafe { self.event.record_raw(std::ptr::null_mut()) }.and_then(|()| self.event.synchronize())
    }
}

fn size(buffer: &Buffer<Untyped>) -> usize {
    buffer.len() * buffer.element_type().size()
}

/// Makes later runs use the caller's device memory, with the contents that it has, for a buffer.
///
/// `bytes` must be the buffer's size. The memory must live until the runs that use it have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_bind(
    executable: *mut Executable,
    buffer: *const c_char,
    device_memory: *mut c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the caller vouches for the pointers, and for the memory as long as it is bound.
    guard("graphlaunch_bind", || unsafe {
        let (this, name) = (target(executable, "executable")?, text(buffer, "buffer")?);
        this.memory(name, Some(bytes))?;
        let own = this.plan.buffer(name)?;
        let memory = own.alike_at(device_memory as u64)?;
        this.compiled.rebind(&own, &memory)?;
        this.bound.insert(name.into(), memory);
        Ok(())
    })
}

/// Changes one of an archive's parameters for later runs. An integer parameter takes a whole number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_set(
    executable: *mut Executable,
    parameter: *const c_char,
    value: f64,
) -> Status {
    guard("graphlaunch_set", || {
        // SAFETY: the caller vouches for the pointers.
        let (this, name) = unsafe { (target(executable, "executable")?, text(parameter, "parameter")?) };
        if this.plan.parameters().next().is_none() {
            return Err(input_error(format!(
                "there is no parameter `{name}`, nor any other; set a plan's constant with graphlaunch_plan_set before loading"
            )));
        }
        this.compiled.set(name, value)
    })
}

/// Gives the device address and the size of a buffer. Either result may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_buffer(
    executable: *mut Executable,
    buffer: *const c_char,
    device_memory: *mut *mut c_void,
    bytes: *mut usize,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_buffer", || unsafe {
        let memory = target(executable, "executable")?.memory(text(buffer, "buffer")?, None)?;
        if !device_memory.is_null() {
            device_memory.write(memory.address()? as _);
        }
        if !bytes.is_null() {
            bytes.write(size(&memory));
        }
        Ok(())
    })
}

/// Copies a whole buffer to host memory, once the runs that write it have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_read(
    executable: *mut Executable,
    buffer: *const c_char,
    to: *mut c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the caller vouches for the pointers, and `memory` checks that the contents are `bytes` long.
    guard("graphlaunch_read", || unsafe {
        let this = target(executable, "executable")?;
        let memory = this.memory(text(buffer, "buffer")?, Some(bytes))?;
        if to.is_null() {
            return Err(null("to"));
        }
        this.follow_the_default_stream()?;
        to.cast::<u8>().copy_from_nonoverlapping(memory.to_bytes()?.as_ptr(), bytes);
        Ok(())
    })
}

/// Overwrites a whole buffer from host memory, once the runs that use it have finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_write(
    executable: *mut Executable,
    buffer: *const c_char,
    from: *const c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_write", || unsafe {
        let this = target(executable, "executable")?;
        let memory = this.memory(text(buffer, "buffer")?, Some(bytes))?;
        if from.is_null() {
            return Err(null("from"));
        }
        this.follow_the_default_stream()?;
        memory.write_bytes(std::slice::from_raw_parts(from.cast(), bytes))
    })
}

/// Runs once and waits. Where memory is bound, it first waits as the legacy default stream would.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_run(executable: *mut Executable) -> Status {
    guard("graphlaunch_run", || {
        // SAFETY: the caller vouches for the handle.
        let this = unsafe { target(executable, "executable") }?;
        this.follow_the_default_stream()?;
        this.compiled.run().map(drop)
    })
}

/// Queues one run in the order of `stream`, which may be a default stream. It returns early only if the
/// plan has no step that needs the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_enqueue(executable: *mut Executable, stream: *mut c_void) -> Status {
    // SAFETY: the caller vouches for the handle and the stream.
    guard("graphlaunch_enqueue", || unsafe {
        let this = target(executable, "executable")?;
        this.event.record_raw(stream)?;
        this.stream.wait(&this.event)?;
        let queued = this.compiled.enqueue(&this.stream).map(drop);
        queued.and(this.stream.record(&this.event).and_then(|()| this.event.hold_raw(stream)))
    })
}

/// What each optimisation did, or why it did nothing, as lines of text; NULL if `executable` is. It lasts
/// until the next report, or until the executable is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_report(executable: *mut Executable) -> *const c_char {
    let mut report = std::ptr::null();
    guard("graphlaunch_report", || {
        // SAFETY: the caller vouches for the handle.
        let this = unsafe { target(executable, "executable") }?;
        let device = this.plan.graph().device();
        let why = device.fallback_reason().map(|why| format!(", since {why}")).unwrap_or_default();
        let notes: String = this.plan.notes().iter().map(|note| format!("note    {note}\n")).collect();
        this.report = c_string(&format!("device  {}{why}\n{notes}{}", device.name(), this.compiled.report()));
        report = this.report.as_ptr();
        Ok(())
    });
    report
}

/// Waits for an executable's runs, and frees it. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_free(executable: *mut Executable) {
    // SAFETY: the caller vouches for the handle.
    guard("graphlaunch_free", || unsafe { take_back(executable) });
}
