//! Names and parameter types.

use graphlaunch_ir::ScalarType::{self, *};
use graphlaunch_nvrtc::Type::{self, Bool, Scalar};
use graphlaunch_nvrtc::{Error, Request, compile, source_name};

use crate::{compiled, isolated, kernel, refusal, request};

fn pointer(pointee: impl Into<Option<ScalarType>>, spelling: &str) -> Type {
    Type::Pointer { pointee: pointee.into(), spelling: spelling.into() }
}

fn params(text: &str) -> Vec<Type> {
    kernel(&compiled(&request(text)), "k").params.clone().unwrap()
}

#[test]
fn scalars_and_pointers_keep_their_types() {
    isolated(&[], || {
        let found = params(
            "#include <cuda_bf16.h>
             #define N 3
             #define T float
             enum Mode : short { ON }; typedef float4 Quad; struct Hidden;
             extern \"C\" __global__ void k(const T* __restrict__, Quad*, void*, char*, unsigned char*, Hidden*, int**,
                                            __half2*, size_t, Mode, bool, half, __nv_bfloat16, double) {}",
        );
        let pointers = [
            pointer(F32, "const float *"),
            pointer(F32, "float4 *"),
            pointer(None, "void *"),
            pointer(None, "char *"),
            pointer(U8, "unsigned char *"),
            pointer(None, "Hidden *"),
            pointer(None, "int **"),
            pointer(F16, "__half2 *"),
        ];
        assert_eq!(found[..8], pointers);
        assert_eq!(found[8..], [Scalar(U64), Scalar(I16), Bool, Scalar(F16), Scalar(Bf16), Scalar(F64)]);
    });
}

#[test]
fn struct_fields_have_the_compilers_offsets_or_none() {
    isolated(&[], || {
        let found = params(
            "struct Odd { signed char a; alignas(2) bool b; int c; };
             struct Nested { short x[2][1]; Odd odd[2]; const float* __restrict__ p; };
             struct Bits { int a : 3; }; union Either { int i; float f; }; struct HasUnion { Either e; };
             __global__ void k(Nested, Bits, Either, HasUnion, int2) {}",
        );
        let fields = |index: usize| match &found[index] {
            Type::Struct { fields, size, .. } => (*size, fields.clone()),
            other => panic!("{other:?} is not a struct"),
        };
        let odd = |at: usize| vec![(at, Scalar(I8)), (at + 2, Bool), (at + 4, Scalar(I32))];
        let nested = [
            vec![(0, Scalar(I16)), (2, Scalar(I16))],
            odd(4),
            odd(12),
            vec![(24, pointer(F32, "const float *"))],
        ];
        assert_eq!(fields(0), (32, Some(nested.concat())));
        assert_eq!([fields(1), fields(2), fields(3)], [(4, None), (4, None), (4, None)]);
        assert_eq!(fields(4), (8, Some(vec![(0, Scalar(I32)), (4, Scalar(I32))])));
    });
}

#[test]
fn every_kind_of_kernel_has_a_name_and_a_signature() {
    isolated(&[], || {
        let text = "static __global__ void local(short) {}
                    namespace { __global__ void hidden(unsigned) {} }
                    __global__ void add(int) {}
                    __global__ void add(float) {}
                    namespace ns { extern \"C\" __global__ void plain(long) {}
                                   template <class T, unsigned N> __global__ void scale(T) {} }";
        let options = vec!["-std=c++14".into(), "-O3".into()];
        let all =
            compiled(&Request { instances: vec!["ns::scale<double,2+2>".into()], options, ..request(text) });
        let expected = [
            ("local", I16),
            ("hidden", U32),
            ("add(int)", I32),
            ("add(float)", F32),
            ("ns::plain", I64),
            ("ns::scale<double,2+2>", F64),
            ("scale<double, 4>", F64),
        ];
        for (name, ty) in expected {
            assert_eq!(kernel(&all, name).params, Some(vec![Scalar(ty)]), "{name}");
        }
        assert_eq!(kernel(&all, "scale<double, 4>").names[0], "ns::scale<double, 4>");
    });
}

#[test]
fn an_instance_of_no_template_differs_from_a_bad_instance() {
    isolated(&[], || {
        let text =
            "template <class T> __global__ void scale(T* x) { *x = T::one; }\n__global__ void plain() {}";
        let with = |text: &str, instance: &str| Request { instances: vec![instance.into()], ..request(text) };
        for text in [text, &format!("{text}\nint main() {{}}")] {
            for unknown in ["other<int>", "plain<int>", "ns::other<float, 4>"] {
                let result = compile(&with(text, unknown));
                assert!(
                    matches!(&result, Err(Error::UnknownInstance { instance, .. }) if instance == unknown),
                    "{result:?}"
                );
            }
            assert!(refusal(&with(text, "scale<3>")).contains("`scale<3>` is not a valid instance"));
            assert!(refusal(&with(text, "scale<int>")).contains("test.cu(1): error"));
        }
    });
}

#[test]
fn symbols_demangle_to_source_names() {
    assert_eq!(source_name("f"), "f");
    assert_eq!(source_name("_Znonsense"), "_Znonsense");
    assert_eq!(source_name("_ZN2ns5scaleIfLi4EEEvPT_S1_"), "ns::scale<float, 4>");
    assert_eq!(source_name("_ZN29_INTERNAL_00000000_6_a_b_cu_k31_GLOBAL__N__00000000_6_a_b_cu_k2anE"), "an");
}
