//! The kernel that passes a flag's value to a conditional node.

use std::sync::{Arc, OnceLock};

use graphlaunch_runtime::backend::{
    BackendError, Choice, Failure, Function, Image, Launch, Module as _, Result, Work,
};

use crate::context::Context;
use crate::module::Module;

/// Only a kernel can set a conditional node's value. This one sets it from a flag, and counts the choice.
/// Its target is the oldest that CUDA 12 supports.
const CHOOSER: &str = "
.version 8.3
.target sm_50
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry graphlaunch_choose(.param .u64 handle, .param .u64 flag, .param .u64 tally, .param .u32 bodies, .param .u32 numbered)
{
    .reg .pred %truth, %zero, %counts;
    .reg .b32 %value, %body, %bodies, %numbered;
    .reg .b64 %handle, %flag, %tally;
    ld.param.u64 %handle, [handle];
    ld.param.u64 %flag, [flag];
    ld.param.u64 %tally, [tally];
    ld.param.u32 %bodies, [bodies];
    ld.param.u32 %numbered, [numbered];
    ld.global.u32 %value, [%flag];
    mov.u32 %body, %value;
    setp.eq.u32 %truth, %numbered, 0;
    setp.eq.u32 %zero, %value, 0;
    @%truth selp.u32 %body, 1, 0, %zero;
    @%truth selp.u32 %value, 0, 1, %zero;
    setp.ne.u64 %counts, %tally, 0;
    setp.lt.and.u32 %counts, %body, %bodies, %counts;
    mad.wide.u32 %tally, %body, 8, %tally;
    @%counts red.global.add.u64 [%tally], 1;
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %handle;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
";

/// That kernel, loaded when a device first needs it.
#[derive(Default)]
pub(crate) struct Chooser(OnceLock<Result<Arc<dyn Function>>>);

impl Chooser {
    /// The launch that sets the conditional `handle` as `work` says.
    pub fn launch(&self, context: &Arc<Context>, handle: u64, work: &Work) -> Result<Work> {
        let Work::Conditional { choice, flag, tally, bodies } = *work else {
            return Err(BackendError::new(Failure::Driver, "the node has changed its kind"));
        };
        let load = || {
            Arc::new(Module::load(context.clone(), "the kernel for conditions", Image::Ptx(CHOOSER))?)
                .function("graphlaunch_choose")
        };
        let arguments =
            [handle, flag, tally.unwrap_or(0), bodies as u64 | u64::from(choice == Choice::Case) << 32]
                .map(u64::to_le_bytes)
                .concat();
        Ok(Work::Launch(Launch::new(self.0.get_or_init(load).clone()?, [1; 3], [1; 3], arguments)))
    }
}
