use graphlaunch::{Argument, Graph, Source, bf16, f16};

use crate::support::{all_forms, assert_mentions, load};

const KINDS: &str = "
    #include <cuda_fp16.h>
    #include <cuda_bf16.h>
    struct Inner { short scale; double shift; };
    struct Outer { bool on; Inner inner; float3 at; double* out; };
    __global__ void nested(Outer o) { *o.out = o.on * o.inner.scale + o.inner.shift + o.at.z; }
    __global__ void scalars(double* out, signed char a, unsigned long long b, __half c, __nv_bfloat16 d, bool e, const float* none) {
        out[0] = a; out[1] = b; out[2] = __half2float(c); out[3] = __bfloat162float(d); out[4] = e; out[5] = none == nullptr;
    }
    __global__ void reverse(int* x, int n) {
        extern __shared__ int staged[];
        for (int i = threadIdx.x; i < n; i += blockDim.x) staged[i] = x[i];
        __syncthreads();
        for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = staged[n - 1 - i];
    }";

pub const SCALE_PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry scale(.param .u64 x, .param .f32 factor, .param .u32 shift)
{
    .reg .b64 %x;
    .reg .b32 %shift;
    .reg .f32 %value, %factor, %real;
    ld.param.u64 %x, [x];
    ld.param.f32 %factor, [factor];
    ld.param.u32 %shift, [shift];
    cvta.to.global.u64 %x, %x;
    cvt.rn.f32.s32 %real, %shift;
    ld.global.f32 %value, [%x];
    fma.rn.f32 %value, %value, %factor, %real;
    st.global.f32 [%x], %value;
    ret;
}";

on_both_devices! {
    fn every_kind_of_argument_arrives(device) {
        let (module, out) = (load(device, KINDS), device.zeros::<f64>(7)?);
        let mut graph = Graph::new(device);
        let scalars = (&out, -5, u64::MAX, f16::from_f32(1.5), bf16::from_f32(-2.0), true, Argument::address(0));
        launch!(graph, module.kernel("scalars")?.grid(1).block(1), scalars)?;
        graph.repeat(4, |g, step| {
            let outer = Argument::fields((true, Argument::fields((step, 0.25)), Argument::fields((0.0, 0.0, 10.0)), out.at(6)?));
            launch!(g, module.kernel("nested")?.grid(1).block(1), (outer,))
        })?;
        for options in all_forms() {
            out.write(&[0.0; 7])?;
            graph.compile_with(&options)?.run()?;
            assert_eq!(out.to_vec()?, [-5.0, u64::MAX as f64, 1.5, -2.0, 1.0, 1.0, 13.25]);
        }
    }

    fn dynamic_shared_memory_goes_past_48_kib(device) {
        const LEN: usize = 16_000;
        let reverse = load(device, KINDS).kernel("reverse")?;
        for options in all_forms() {
            let x = device.upload(&(0..LEN as i32).collect::<Vec<_>>())?;
            let mut graph = Graph::new(device);
            graph.repeat(3, |g, _| launch!(g, reverse.grid(1).shared(4 * LEN), (&x, LEN)))?;
            graph.compile_with(&options)?.run()?;
            assert!(x.to_vec()?.into_iter().eq((0..LEN as i32).rev()));
        }
    }

    fn ptx_is_checked_by_width_and_kind(device) {
        let (scale, x) = (device.load(Source::ptx("scale.ptx", SCALE_PTX))?.kernel("scale")?, device.upload(&[1.0f32])?);
        let (one, mut graph) = (|| scale.grid(1).block(1), Graph::new(device));
        assert_mentions(launch!(graph, one(), (&x, 2, 1)).unwrap_err(), &["argument 2 of 3", "floating-point number of 4 bytes"]);
        assert_mentions(launch!(graph, one(), (&x, 2.0f32, 1i64)).unwrap_err(), &["argument 3 of 3", "4 bytes", "i64"]);
        assert_mentions(launch!(graph, one(), (&x, 2.0f32, &x)).unwrap_err(), &["argument 3 of 3", "buffer"]);
        graph.repeat(3, |g, step| launch!(g, one(), (&x, 2.0f32, step - 1)))?;
        graph.compile_with(&graphlaunch::Options::new().wait(true))?.run()?;
        assert_eq!(x.to_vec()?, [5.0]);
    }
}
