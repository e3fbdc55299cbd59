//! cudarc's contexts, streams and slices, used in place.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use ::cudarc::driver::{CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DriverError};

use crate::{Buffer, CaptureScope, Device, Element, Error, Result, Stream, View};

/// A graphlaunch view as a cudarc slice, valid during one call. It needs the feature `cudarc`.
pub struct CudarcSlice<'a, T> {
    slice: ManuallyDrop<CudaSlice<T>>,
    lender: PhantomData<&'a ()>,
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::other(error)
    }
}

impl<T> CudarcSlice<'_, T> {
    /// # Safety
    /// The range must be elements of `T` that stay alive as long as the result.
    unsafe fn new(stream: &Arc<CudaStream>, range: Range<u64>) -> Self {
        // SAFETY: the caller vouches for the range, and the slice is leaked, never freed.
        let slice = unsafe {
            stream.upgrade_device_ptr(range.start, (range.end - range.start) as usize / size_of::<T>())
        };
        Self { slice: ManuallyDrop::new(slice), lender: PhantomData }
    }

    /// A view to read.
    pub fn view(&self) -> CudaView<'_, T> {
        self.slice.as_view()
    }

    /// A view to write.
    pub fn view_mut(&mut self) -> CudaViewMut<'_, T> {
        self.slice.as_view_mut()
    }
}

impl<T> Drop for CudarcSlice<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.slice) }.leak();
    }
}

/// These come with the feature `cudarc`.
impl Device {
    /// The GPU of a cudarc context.
    pub fn from_cudarc(context: &CudaContext) -> Result<Self> {
        let device = Self::cuda(context.ordinal())?;
        device.check_cudarc(context).map(|()| device)
    }

    fn check_cudarc(&self, context: &CudaContext) -> Result<()> {
        if self.gpu("cudarc")?.raw_context() == context.cu_ctx() as usize {
            return Ok(());
        }
        Err(Error::input(format!(
            "this is not the primary context of {self}; use the one from `CudaContext::new`"
        )))
    }

    /// A cudarc stream, to run graphs on or to capture on. It is kept alive.
    pub fn cudarc_stream(&self, stream: &Arc<CudaStream>) -> Result<Stream> {
        self.check_cudarc(stream.context())?;
        // SAFETY: the stream is of this context, and its owner goes with it.
        let ours =
            unsafe { self.borrow_stream_of(stream.cu_stream().cast(), Some(Box::new(stream.clone()))) }?;
        ours.0.cudarc.get_or_init(|| stream.clone());
        Ok(ours)
    }

    /// Takes a cudarc slice over as a buffer, without a copy, once its queued work is done.
    /// [`View::with_cudarc`] lends it back.
    #[track_caller]
    pub fn adopt<T: Element>(&self, slice: CudaSlice<T>) -> Result<Buffer<T>> {
        self.check_cudarc(slice.context())?;
        let stream = slice.stream().clone();
        let address = slice.device_ptr(&stream).0;
        stream.synchronize()?;
        // SAFETY: the slice owns the memory, and nothing else can reach the slice now.
        unsafe { self.borrow(address, slice.len(), slice) }
    }
}

impl<T: Element> View<T> {
    /// Lends the memory to cudarc code on `stream`, between runs. Waits for the queued runs before, and
    /// for the stream after. It comes with the feature `cudarc`.
    pub fn with_cudarc<R>(
        &self,
        stream: &Arc<CudaStream>,
        code: impl FnOnce(&mut CudaViewMut<'_, T>) -> R,
    ) -> Result<R> {
        self.device().check_cudarc(stream.context())?;
        let (start, len) = self.part.fixed()?;
        self.part.allocation.access(start, len * size_of::<T>(), true, |range| {
            // SAFETY: the range is inside this view's buffer, which is borrowed for the call.
            let mut slice = unsafe { CudarcSlice::new(stream, range) };
            let result = code(&mut slice.view_mut());
            drop(slice);
            stream.synchronize()?;
            Ok(result)
        })
    }
}

impl CaptureScope<'_> {
    /// A declared view as a cudarc slice, where its contents are for this pass. The capture's stream must
    /// be from [`Device::cudarc_stream`]. It comes with the feature `cudarc`.
    pub fn cudarc<T: Element>(&self, view: &View<T>) -> Result<CudarcSlice<'_, T>> {
        let stream = self
            .stream()
            .0
            .cudarc
            .get()
            .ok_or_else(|| Error::input("the capture's stream is not from `Device::cudarc_stream`"))?;
        // SAFETY: the runtime resolved the range, and the graph keeps it alive.
        Ok(unsafe { CudarcSlice::new(stream, self.range(&view.part)?) })
    }
}
