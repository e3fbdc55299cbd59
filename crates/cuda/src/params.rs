//! Work in the driver's form.

use std::ffi::c_void;
use std::sync::Arc;

use graphlaunch_ir::{Attribute, AttributeValue, Setting};
use graphlaunch_runtime::backend::{BackendError, Failure, PitchedCopy, Result, Work};
use graphlaunch_runtime::lock;

use crate::adopted::AdoptedGraph;
use crate::context::Context;
use crate::function::with_kernel_params;
use crate::ours;
use crate::stream::{Event, call_back};
use crate::sys::{self, CUgraphNodeParams};

// The IR cannot import the driver's constants, so this checks that its copies match them.
const _: () = {
    assert!(Attribute::AccessWindow as u32 == sys::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW);
    assert!(Attribute::Cooperative as u32 == sys::CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
    assert!(Attribute::Cluster as u32 == sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
    assert!(
        Attribute::ClusterScheduling as u32 == sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
    );
    assert!(Attribute::Priority as u32 == sys::CU_LAUNCH_ATTRIBUTE_PRIORITY);
    assert!(Attribute::SyncDomainMap as u32 == sys::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP);
    assert!(Attribute::SyncDomain as u32 == sys::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN);
    assert!(Attribute::PreferredCluster as u32 == sys::CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION);
    assert!(Attribute::DeviceUpdatable as u32 == sys::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE);
    assert!(Attribute::SharedCarveout as u32 == sys::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    assert!(Attribute::NvlinkScheduling as u32 == sys::CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING);
    assert!(Setting::MaxDynamicShared as u32 == sys::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    assert!(Setting::SharedCarveout as u32 == sys::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    assert!(Setting::ClusterWidth as u32 == sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
    assert!(Setting::ClusterHeight as u32 == sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT);
    assert!(Setting::ClusterDepth as u32 == sys::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH);
    assert!(Setting::NonPortableCluster as u32 == sys::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    assert!(Setting::ClusterScheduling as u32 == sys::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE);
};

pub(crate) fn launch_attribute(attribute: Attribute, words: &AttributeValue) -> sys::CUlaunchAttribute {
    // SAFETY: the union has these 64 bytes, and any bits are valid for it.
    let value = unsafe { std::mem::transmute::<AttributeValue, sys::CUlaunchAttributeValue>(*words) };
    sys::CUlaunchAttribute { id: attribute as _, value, ..Default::default() }
}

pub(crate) fn copy_params(copy: &PitchedCopy<u64>) -> sys::CUDA_MEMCPY3D {
    // One row has no pitch, and the driver patches only copies that look like that.
    let spacing = |bytes: u64| if copy.is_contiguous() { 0 } else { bytes as usize };
    sys::CUDA_MEMCPY3D {
        srcMemoryType: sys::CU_MEMORYTYPE_UNIFIED,
        srcDevice: copy.from.address,
        srcPitch: spacing(copy.from.pitch),
        srcHeight: spacing(copy.from.rows),
        dstMemoryType: sys::CU_MEMORYTYPE_UNIFIED,
        dstDevice: copy.to.address,
        dstPitch: spacing(copy.to.pitch),
        dstHeight: spacing(copy.to.rows),
        WidthInBytes: copy.extent[0] as usize,
        Height: copy.extent[1] as usize,
        Depth: copy.extent[2] as usize,
        ..Default::default()
    }
}

/// Calls `call` with the driver's form of `work`, whose pointers last for that call only.
pub(crate) fn with_node_params<T>(
    context: &Context,
    work: &Work,
    call: impl FnOnce(&mut CUgraphNodeParams) -> Result<T>,
) -> Result<T> {
    let mut params = CUgraphNodeParams::default();
    let of = &mut params.__bindgen_anon_1;
    params.type_ = match work {
        Work::Launch(launch) => {
            return with_kernel_params(launch, |kernel| {
                params.type_ = sys::CU_GRAPH_NODE_TYPE_KERNEL;
                // SAFETY: the third version of this struct has the fields of the second.
                params.__bindgen_anon_1.kernel = unsafe {
                    std::mem::transmute::<sys::CUDA_KERNEL_NODE_PARAMS, sys::CUDA_KERNEL_NODE_PARAMS_v3>(
                        kernel,
                    )
                };
                call(&mut params)
            });
        }
        Work::Adopted(adopted) => {
            let child = lock(&ours::<AdoptedGraph>(&**adopted)?.graph);
            params.type_ = sys::CU_GRAPH_NODE_TYPE_GRAPH;
            of.graph = sys::CUDA_CHILD_GRAPH_NODE_PARAMS { graph: child.handle.0, ..Default::default() };
            return call(&mut params);
        }
        Work::Copy(copy) => {
            of.memcpy = sys::CUDA_MEMCPY_NODE_PARAMS {
                copyCtx: context.handle.0,
                copyParams: copy_params(copy),
                ..Default::default()
            };
            sys::CU_GRAPH_NODE_TYPE_MEMCPY
        }
        Work::Fill(fill) => {
            of.memset = sys::CUDA_MEMSET_NODE_PARAMS_v2 {
                dst: fill.to,
                pitch: if fill.is_contiguous() { 0 } else { fill.pitch as usize },
                value: fill.value,
                elementSize: fill.width,
                width: fill.extent[0] as usize,
                height: fill.extent[1] as usize,
                ctx: context.handle.0,
            };
            sys::CU_GRAPH_NODE_TYPE_MEMSET
        }
        Work::Join => sys::CU_GRAPH_NODE_TYPE_EMPTY,
        Work::Callback(callback) => {
            let data = Arc::as_ptr(callback).cast::<c_void>().cast_mut();
            of.host = sys::CUDA_HOST_NODE_PARAMS_v2 { fn_: Some(call_back), userData: data };
            sys::CU_GRAPH_NODE_TYPE_HOST
        }
        Work::Record(event) => {
            of.eventRecord.event = ours::<Event>(&**event)?.handle.0;
            sys::CU_GRAPH_NODE_TYPE_EVENT_RECORD
        }
        Work::Wait(event) => {
            of.eventWait.event = ours::<Event>(&**event)?.handle.0;
            sys::CU_GRAPH_NODE_TYPE_WAIT_EVENT
        }
        Work::Conditional { .. } | Work::Capture(_) => {
            return Err(BackendError::new(Failure::Driver, "the step is more than one node"));
        }
    };
    call(&mut params)
}
