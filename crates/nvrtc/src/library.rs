//! Every call into libnvrtc.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use crate::toolchain::{Built, Failure};
use crate::{Error, locate};

type Handle = *mut c_void;
type Strings = *const *const c_char;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Handle, *mut c_char) -> c_int;

/// A loaded NVRTC. It is never unloaded: its exit handlers must outlive every thread that compiles.
pub(crate) struct Library {
    path: PathBuf,
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int,
    architecture_count: unsafe extern "C" fn(*mut c_int) -> c_int,
    architectures: unsafe extern "C" fn(*mut c_int) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    add_name: unsafe extern "C" fn(Handle, *const c_char) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> c_int,
    lowered_name: unsafe extern "C" fn(Handle, *const c_char, *mut *const c_char) -> c_int,
    log: (GetSize, GetText),
    ptx: (GetSize, GetText),
}

/// One compilation.
pub(crate) struct Job<'a> {
    /// Its folder is where `#include "x"` starts.
    pub path: &'a Path,
    pub text: &'a str,
    pub options: &'a [String],
    /// Kernels to instantiate and report the symbols of.
    pub kernels: &'a [String],
}

impl Library {
    /// Loads the library at `path`, once for the process.
    pub fn open(path: &Path) -> Result<&'static Self, Error> {
        static LOADED: Mutex<Vec<&'static Library>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(library) = loaded.iter().find(|library| library.path == path) {
            return Ok(library);
        }
        let library = Self::load(path).map_err(|error| Error::Tool {
            tool: path.display().to_string(),
            reason: std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string),
        })?;
        let library = Box::leak(Box::new(library));
        loaded.push(library);
        Ok(library)
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // NVRTC opens its builtins by bare name, which outside the loader's path works only if they are loaded already.
        for builtins in locate::builtins(path) {
            // SAFETY: NVIDIA's library holds data, and has no requirements on loading.
            std::mem::forget(unsafe { libloading::Library::new(&builtins) });
        }
        // SAFETY: NVRTC has no requirements on loading. The types are those of nvrtc.h, and the library is leaked, so
        // the pointers stay valid.
        unsafe {
            let library: &libloading::Library = Box::leak(Box::new(libloading::Library::new(path)?));
            Ok(Self {
                path: path.into(),
                version: *library.get("nvrtcVersion")?,
                architecture_count: *library.get("nvrtcGetNumSupportedArchs")?,
                architectures: *library.get("nvrtcGetSupportedArchs")?,
                error_string: *library.get("nvrtcGetErrorString")?,
                create: *library.get("nvrtcCreateProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                add_name: *library.get("nvrtcAddNameExpression")?,
                compile: *library.get("nvrtcCompileProgram")?,
                lowered_name: *library.get("nvrtcGetLoweredName")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
            })
        }
    }

    pub fn version(&self) -> (u32, u32) {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both pointers are to live integers.
        unsafe { (self.version)(&mut major, &mut minor) };
        (major.unsigned_abs(), minor.unsigned_abs())
    }

    /// The compute capabilities that it compiles for.
    pub fn architectures(&self) -> Vec<u32> {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { (self.architecture_count)(&mut count) };
        let mut list = vec![0; count.unsigned_abs() as usize];
        // SAFETY: the list has the length that the library asked for.
        unsafe { (self.architectures)(list.as_mut_ptr()) };
        list.into_iter().map(c_int::unsigned_abs).collect()
    }

    pub fn run(&self, job: &Job) -> Result<Built, Failure> {
        let (text, path) = (c_string(job.text), c_string(&job.path.to_string_lossy()));
        let options = StringArray::new(job.options.iter().map(String::as_str));
        let kernels: Vec<_> = job.kernels.iter().map(|kernel| c_string(kernel)).collect();

        let mut program = Program { library: self, handle: ptr::null_mut() };
        // SAFETY: the strings are terminated and outlive the call, and there are no headers.
        self.check(unsafe {
            (self.create)(&mut program.handle, text.as_ptr(), path.as_ptr(), 0, ptr::null(), ptr::null())
        })?;
        for kernel in &kernels {
            // SAFETY: the program is live and the string is terminated.
            self.check(unsafe { (self.add_name)(program.handle, kernel.as_ptr()) })?;
        }
        // SAFETY: the program is live, and the array has `options.len()` terminated strings.
        let status = unsafe { (self.compile)(program.handle, options.len(), options.as_ptr()) };
        if status != 0 {
            let log = program.text(self.log);
            if !log.trim().is_empty() {
                return Err(Failure::Refused(log));
            }
            self.check(status)?;
        }
        let symbols = kernels.iter().map(|kernel| program.symbol(kernel)).collect::<Result<_, _>>()?;
        Ok(Built { ptx: program.text(self.ptx), symbols, log: program.text(self.log) })
    }

    fn check(&self, status: c_int) -> Result<(), Error> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static string for any status.
        let reason = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy().into_owned();
        Err(Error::Tool { tool: self.path.display().to_string(), reason })
    }
}

struct Program<'a> {
    library: &'a Library,
    handle: Handle,
}

impl Program<'_> {
    /// The log or the PTX; empty if there is none.
    fn text(&self, (get_size, get_text): (GetSize, GetText)) -> String {
        let mut size = 0;
        // SAFETY: the program is live and the pointer is to a live integer.
        if unsafe { get_size(self.handle, &mut size) } != 0 || size == 0 {
            return String::new();
        }
        let mut bytes = vec![0u8; size + 1];
        // SAFETY: the buffer is larger than the library asked for.
        unsafe { get_text(self.handle, bytes.as_mut_ptr().cast()) };
        CStr::from_bytes_until_nul(&bytes).map(|text| text.to_string_lossy().into_owned()).unwrap_or_default()
    }

    fn symbol(&self, kernel: &CStr) -> Result<String, Error> {
        let mut symbol = c"".as_ptr();
        // SAFETY: the program is live, the string is terminated, and `symbol` is a live pointer.
        let status = unsafe { (self.library.lowered_name)(self.handle, kernel.as_ptr(), &mut symbol) };
        self.library.check(status)?;
        // SAFETY: on success it points to a terminated string that lives as long as the program.
        Ok(unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into_owned())
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: the program is live, and nothing uses it after this.
            unsafe { (self.library.destroy)(&mut self.handle) };
        }
    }
}

/// A NUL would end the text early. C compilers read it as a space.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

struct StringArray {
    pointers: Vec<*const c_char>,
    _owners: Vec<CString>,
}

impl StringArray {
    fn new<'a>(strings: impl Iterator<Item = &'a str>) -> Self {
        let owners: Vec<_> = strings.map(c_string).collect();
        Self { pointers: owners.iter().map(|string| string.as_ptr()).collect(), _owners: owners }
    }

    fn len(&self) -> c_int {
        c_int::try_from(self.pointers.len()).unwrap_or(c_int::MAX)
    }

    fn as_ptr(&self) -> Strings {
        self.pointers.as_ptr()
    }
}
