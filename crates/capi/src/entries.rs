//! An archive's entries on a device.

use std::ffi::{CString, c_char, c_void};

use graphlaunch::fronts_only::{CallExt, DeviceExt, EventExt, input_error, until_text};
use graphlaunch::{Call, Device, ElementType, Outputs, Result};

use crate::pointers::{items, null, take_back, target, text};
use crate::status::{Status, c_string, guard};

/// The entries of an archive, over one copy of the weights and the state that they share.
pub struct Entries {
    entries: graphlaunch::Entries,
    device: Device,
    /// Those of the last call, unless that failed.
    outputs: Option<Outputs>,
    /// What the strings and shapes that were handed out since then point into.
    described: Vec<(CString, CString, Vec<usize>)>,
    warnings: CString,
}

/// A contiguous array, with its last axis fastest.
#[repr(C)]
pub struct Array {
    /// The input or output that it is.
    pub name: *const c_char,
    /// Its element type, such as "f32", "bf16" or "i64".
    pub element: *const c_char,
    /// The number of its axes.
    pub rank: usize,
    /// Their extents.
    pub shape: *const usize,
    /// Its first element.
    pub data: *const c_void,
    /// Whether `data` is device memory.
    pub on_device: bool,
}

/// Makes a call a loop on the device. Start from all zeros, and set `size` and `count`.
#[repr(C)]
pub struct Steps {
    /// sizeof(graphlaunch_steps), so that later releases can add members.
    pub size: usize,
    /// The steps to make, or with `until` the most.
    pub count: u64,
    /// Strings such as "token=ids", and then NULL. Each makes an output the next step's input. Unless that input
    /// is given, the first step takes the output from the call before, which may be of another entry.
    pub feed: *const *const c_char,
    /// Such as "token=2": ends the steps after one in which every element of the output has that value.
    pub until: *const c_char,
    /// Names, and then NULL. Those outputs are kept from every step, along a new first axis.
    pub collect: *const *const c_char,
}

impl Entries {
    pub(crate) fn new(entries: graphlaunch::Entries, device: Device) -> Self {
        Self { entries, device, outputs: None, described: Vec::new(), warnings: CString::default() }
    }

    fn outputs(&self) -> Result<&Outputs> {
        self.outputs.as_ref().ok_or_else(|| input_error("there are no outputs until a call has succeeded"))
    }

    /// # Safety
    /// The pointers of `array` must be valid for `'a`.
    unsafe fn with_input<'a>(&self, call: Call<'a>, array: &Array) -> Result<Call<'a>> {
        // SAFETY: the caller vouches for the pointers.
        let (name, element, shape) = unsafe {
            (
                text(array.name, "an input's name")?,
                text(array.element, "an input's element")?,
                items(array.shape, array.rank, "an input's shape")?,
            )
        };
        let ty: ElementType = element.parse()?;
        let bytes = shape
            .iter()
            .try_fold(ty.size(), |bytes, extent| bytes.checked_mul(*extent))
            .filter(|bytes| isize::try_from(*bytes).is_ok());
        let bytes = bytes.ok_or_else(|| input_error(format!("the shape of `{name}` is too large")))?;
        if array.data.is_null() {
            return Err(null("an input's data"));
        }
        // SAFETY: the caller vouches for the memory, and the copy of a device's follows the work that fills it.
        unsafe {
            if !array.on_device {
                return Ok(call.input_bytes(
                    name,
                    ty,
                    shape.into(),
                    items(array.data.cast(), bytes, "an input's data")?,
                ));
            }
            let filled = self.device.event()?;
            if !self.device.is_simulator() {
                filled.record_raw(std::ptr::null_mut()).and_then(|()| filled.synchronize())?;
            }
            let memory = self.device.borrow_of(name, array.data as u64, ty, shape.into())?;
            Ok(call.input_view(name, &memory))
        }
    }
}

/// The strings of a list that ends with NULL, or is NULL.
unsafe fn strings<'a>(list: *const *const c_char, name: &str) -> Result<Vec<&'a str>> {
    // SAFETY: the caller vouches for the list up to its NULL, and for each string.
    unsafe {
        let all = (0..).map_while(|position| {
            (!list.is_null()).then(|| *list.add(position)).filter(|string| !string.is_null())
        });
        all.map(|string| text(string, name)).collect()
    }
}

fn pair<'a>(text: &'a str, form: &str) -> Result<(&'a str, &'a str)> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
    pair.ok_or_else(|| input_error(format!("\"{text}\" is not of the form {form}")))
}

unsafe fn with_steps<'a>(call: Call<'a>, steps: *const Steps) -> Result<Call<'a>> {
    // SAFETY: the caller vouches for the pointers, and the whole is read only if `size` says that it is there.
    unsafe {
        if steps.is_null() {
            return Ok(call);
        }
        if steps.cast::<usize>().read() != size_of::<Steps>() {
            return Err(input_error("set `size` to sizeof(graphlaunch_steps)"));
        }
        let Steps { count, feed, until, collect, .. } = steps.read();
        let mut call = strings(collect, "collect")?.into_iter().fold(call.steps(count), Call::collect);
        for feed in strings(feed, "feed")? {
            let (output, input) = pair(feed, "OUTPUT=INPUT")?;
            call = call.feed(output, input);
        }
        if until.is_null() {
            return Ok(call);
        }
        let (output, value) = pair(text(until, "until")?, "OUTPUT=VALUE")?;
        until_text(call, output, value).map_err(|cause| input_error(format!("`until`: {cause}")))
    }
}

/// Runs the graph of `entry` that was saved for the shapes of the `count` inputs, and waits for it. If there is none,
/// the error lists the shapes that there are. Inputs are copied; for device memory it first waits as the legacy default
/// stream would. `steps` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_entries_call(
    entries: *mut Entries,
    entry: *const c_char,
    inputs: *const Array,
    count: usize,
    steps: *const Steps,
) -> Status {
    // SAFETY: the caller vouches for the pointers.
    guard("graphlaunch_entries_call", || unsafe {
        let this = target(entries, "entries")?;
        // An input may be an output of the last call, so those live until it has been copied.
        let _earlier = (this.outputs.take(), std::mem::take(&mut this.described));
        this.warnings = CString::default();
        let call = with_steps(Call::new(text(entry, "entry")?), steps)?;
        let call = items(inputs, count, "inputs")?
            .iter()
            .try_fold(call, |call, input| this.with_input(call, input))?;
        let outputs = this.entries.call(&call)?;
        this.warnings =
            c_string(&outputs.warnings().iter().map(|warning| format!("{warning}\n")).collect::<String>());
        this.outputs = Some(outputs);
        Ok(())
    })
}

/// Describes an output of the last call, which is in device memory. All that `output` points to lasts until the next
/// call or reset. The first extent of a collected output is the number of steps that ran.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_entries_output(
    entries: *mut Entries,
    name: *const c_char,
    output: *mut Array,
) -> Status {
    // SAFETY: the caller vouches for the pointers. `output` is only written.
    guard("graphlaunch_entries_output", || unsafe {
        let (this, name) = (target(entries, "entries")?, text(name, "name")?);
        let buffer = this.outputs()?.buffer(name)?;
        if output.is_null() {
            return Err(null("output"));
        }
        let (name, element, shape) =
            (c_string(name), c_string(&buffer.element_type().to_string()), buffer.shape().to_vec());
        let data = buffer.address()? as *const c_void;
        output.write(Array {
            name: name.as_ptr(),
            element: element.as_ptr(),
            rank: shape.len(),
            shape: shape.as_ptr(),
            data,
            on_device: true,
        });
        this.described.push((name, element, shape));
        Ok(())
    })
}

/// Copies an output of the last call to host memory, which must have room for it in its `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_entries_read(
    entries: *mut Entries,
    name: *const c_char,
    to: *mut c_void,
    bytes: usize,
) -> Status {
    // SAFETY: the caller vouches for the pointers, and no more than `bytes` are written.
    guard("graphlaunch_entries_read", || unsafe {
        let name = text(name, "name")?;
        let contents = target(entries, "entries")?.outputs()?.buffer(name)?.to_bytes()?;
        if to.is_null() {
            return Err(null("to"));
        }
        if contents.len() > bytes {
            return Err(input_error(format!(
                "`{name}` has {} bytes, but `bytes` is {bytes}",
                contents.len()
            )));
        }
        to.cast::<u8>().copy_from_nonoverlapping(contents.as_ptr(), contents.len());
        Ok(())
    })
}

/// A line for each input that the last call left out, or gave in another shape; NULL if `entries` is. It lasts until
/// the next call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_entries_warnings(entries: *const Entries) -> *const c_char {
    // SAFETY: the caller vouches for the handle.
    unsafe { entries.as_ref() }.map_or(std::ptr::null(), |this| this.warnings.as_ptr())
}

/// Makes the state, such as a cache, as it was after loading.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_entries_reset(entries: *mut Entries) -> Status {
    guard("graphlaunch_entries_reset", || {
        // SAFETY: the caller vouches for the handle.
        let this = unsafe { target(entries, "entries") }?;
        this.outputs = None;
        this.entries.reset()
    })
}

/// Frees the entries. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_entries_free(entries: *mut Entries) {
    // SAFETY: the caller vouches for the handle.
    guard("graphlaunch_entries_free", || unsafe { take_back(entries) });
}
