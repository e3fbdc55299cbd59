//! Sources as people write and save them.

use std::fs;

use graphlaunch_ir::ScalarType;
use graphlaunch_nvrtc::{Compiled, Request, Type, decode, find_nvcc};

use crate::{compiled, data, file, isolated, kernel, refusal, request};

#[test]
fn common_headers_need_no_fallback() {
    isolated(&[], || {
        let all = compiled(&data("headers.cu"));
        assert_eq!(all.notes, [""; 0]);
        for bits in [f32::NAN.to_bits().to_string(), f64::INFINITY.to_bits().to_string()] {
            assert!(all.ptx.contains(&bits), "{bits} is not in {}", all.ptx);
        }
    });
}

#[test]
fn stand_in_headers_agree_with_cuda_libraries() {
    isolated(&[], || {
        let text = "#include <cstdint>\n#include <cmath>\n#include <array>\n#include <cub/cub.cuh>\n#include <cfloat>
                    static_assert(std::is_same_v<std::conditional_t<true, int, float>, int32_t>);
                    __device__ int total(int x) {
                        __shared__ cub::BlockReduce<int, 64>::TempStorage room;
                        return cub::BlockReduce<int, 64>(room).Sum(std::array<int, 1>{x}[0]);
                    }";
        assert_eq!(compiled(&request(text)).notes, [""; 0]);
    });
}

fn whole_program() -> Compiled {
    let all = compiled(&Request { instances: vec!["math::clear<double>".into()], ..data("program.cu") });
    let fields = Some(vec![(0, Type::Scalar(ScalarType::F32)), (4, Type::Scalar(ScalarType::I32))]);
    let params = Type::Struct { spelling: "Params".into(), size: 8, fields };
    assert_eq!(kernel(&all, "step").params.as_ref().unwrap()[1], params);
    for name in ["math::count", "fill_int", "math::clear<double>"] {
        assert_eq!(kernel(&all, name).params.as_ref().map(Vec::len), Some(1), "{name}");
    }
    // The variables stay variables, though nothing on the device writes them.
    for part in ["weights[12]", "[weights+4]", "[calls]", "\"program.cu\"", ".loc\t1 35 "] {
        assert!(all.ptx.contains(part), "{part} is not in {}", all.ptx);
    }
    assert!(!all.ptx.contains("graphlaunch_"));
    all
}

#[test]
fn a_whole_program_loads_without_nvcc() {
    isolated(&[], || assert!(whole_program().notes[0].contains("without its host code: main")));
}

#[test]
#[ignore = "needs nvcc"]
fn a_whole_program_loads_with_nvcc() {
    let nvcc = find_nvcc().expect("nvcc is not found");
    isolated(&[("GRAPHLAUNCH_NVCC", &nvcc)], || {
        let options = vec!["-DPAIR=1,2".into(), "-I".into(), "a b,c".into()];
        let text = "constexpr int pair[] = {PAIR};\nstatic_assert(pair[1] == 2);\nint main() {}";
        assert!(compiled(&Request { options, ..request(text) }).notes[0].contains("compiled with /"));
        assert!(whole_program().notes[0].contains("compiled with /"));
        assert!(
            refusal(&request("int main() {}\n__global__ void k() { oops; }")).contains("test.cu(2): error")
        );
    });
}

#[test]
fn an_nvcc_that_does_not_work_gives_way() {
    isolated(&[("GRAPHLAUNCH_NVCC", "/bin/false".as_ref())], || {
        let notes = compiled(&request("int main() {}")).notes;
        assert!(notes[0].contains("/bin/false") && notes[1].contains("host code"), "{notes:?}");
    });
}

#[test]
fn host_code_that_nvcc_refuses_is_left_out() {
    let folder = tempfile::tempdir().unwrap();
    let nvcc = folder.path().join("nvcc");
    let script = "#!/bin/sh\ncase $1 in\n--version) echo 'release 12.0, V12.0';;\n\
                  -ptx) echo 'test.cu(2): error: nvcc lacks cudaThreadSynchronize'; exit 1;;\nesac\n";
    fs::write(&nvcc, script).unwrap();
    fs::set_permissions(&nvcc, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    isolated(&[("GRAPHLAUNCH_NVCC", &nvcc)], || {
        let program = |body| {
            request(&format!(
                "__global__ void k(int* x) {{ {body}; }}\nint main() {{ cudaThreadSynchronize(); }}"
            ))
        };
        let Compiled { ptx, notes, .. } = compiled(&program("*x = 42"));
        assert!(
            ptx.contains(", 42;") && notes[0].contains("nvcc lacks") && notes[1].contains("host code: main"),
            "{notes:?}"
        );
        assert!(refusal(&program("oops")).contains("nvcc lacks"));
    });
}

#[test]
fn math_functions_take_integers_and_mixed_types_as_doubles() {
    isolated(&[], || {
        for include in ["", "#include <cmath>\nusing namespace std;\n"] {
            let text = "__global__ void k(double* x, int n, float f) {
                static_assert(sizeof(pow(n, n)) == 8 && sizeof(sqrt(n)) == 8 && sizeof(fmod(f, n)) == 8, \"double\");
                static_assert(sizeof(pow(f, f)) == 4 && sizeof(sqrt(f)) == 4, \"float\");
                x[0] = pow(10, -7) + atan2(1, f) + fma(n, f, 1);
                x[1] = sqrt(16);
            }";
            assert!(
                compiled(&request(&format!("{include}{text}"))).ptx.contains("4616189618054758400"),
                "4.0"
            );
        }
    });
}

#[test]
fn a_host_library_need_not_be_installed() {
    isolated(&[], || {
        let text = "#include <GL/freeglut.h> /* for\n main */\n# include \"opencv2/core.hpp\"\n#include <cuda_gl_interop.h>\n\
                    GLuint texture;\n__global__ void k(int* x) { *x = 42; }\nint main() { glutMainLoop(); }";
        let Compiled { ptx, notes, .. } = compiled(&request(text));
        assert!(
            ptx.contains(", 42;") && ptx.contains(".loc\t1 6 ") && notes[0].contains("<GL/freeglut.h>"),
            "{notes:?}"
        );
        let configured =
            "#include <config.h>\n#ifndef N\n#define N 1\n#endif\n__global__ void k(int* x) { *x = N; }";
        assert!(refusal(&request(configured)).contains("config.h"));
    });
}

#[test]
fn real_errors_are_not_hidden_with_the_host_code() {
    isolated(&[], || {
        let cases = [
            ("__global__ void k(float* x) {\n *x = oops; }", "test.cu(3): error: identifier \"oops\""),
            ("struct P { flaot x; };\n__global__ void k(P p) {}", "test.cu(2): error: identifier \"flaot\""),
            (
                "float gain;\n__global__ void k(float* x) { *x = gain; }",
                "test.cu(2): note: \"gain\" is host code",
            ),
            ("static_assert(sizeof(int) == 3, \"size\");", "test.cu(2): error: static assertion"),
            ("#include \"absent.h\"", "absent.h"),
            // In each of the rest, the file would compile, and mean something else, if line 3 were dropped.
            (
                "#define HD __device__\nHD int f(float) { return oops; }\nHD int f(double) { return 1; }",
                "test.cu(3)",
            ),
            (
                "template <class T> struct Size { enum { N = 1 }; };
                 template <> struct Size<float> { enum { N = 4 }; std::string name; };
                 __global__ void k(int* x) { *x = Size<float>::N; }",
                "test.cu(3)",
            ),
            (
                "const int N = 1;\nnamespace a { const int N = oops;\n__global__ void k(int* x) { *x = N; } }",
                "test.cu(3)",
            ),
        ];
        for (text, expected) in cases {
            let message = refusal(&request(&format!("int main() {{ return 0; }}\n{text}")));
            assert!(message.contains(expected) && !message.contains("test.cu(1)"), "{text}\ngave {message}");
        }
        assert!(!refusal(&request("__global__ void k() { oops; }")).contains("nvcc"));
        assert!(refusal(&request("#include <thrust/absent.h>")).contains("GRAPHLAUNCH_NVCC"));
        assert!(refusal(&Request { options: vec!["--absurd".into()], ..request("") }).contains("--absurd"));
    });
}

#[test]
fn files_load_however_they_are_saved() {
    isolated(&[], || {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("my kernels (é)");
        fs::create_dir_all(dir.join("more headers")).unwrap();
        let utf16: Vec<u8> = "\u{feff}#define B 2\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(dir.join("more headers/b.h"), utf16).unwrap();
        fs::write(dir.join("memory.h"), b"\xef\xbb\xbf// 5 \xb5m\r\n#define A \\\r\n 40\r\n").unwrap();
        let text = b"\xef\xbb\xbf#include \"memory.h\"\r\n#include <b.h>\r\n// caf\xe9\r\n\
                     __global__ void k(int* x) { *x = A + B; }";
        fs::write(dir.join("wärme 1.cu"), text).unwrap();
        let all =
            compiled(&Request { options: vec!["-Imore headers".into()], ..file(&dir.join("wärme 1.cu")) });
        assert!(all.ptx.contains(", 42;") && all.ptx.contains(".loc\t1 4 "), "{}", all.ptx);
        assert!(all.ptx.contains("\"w\\303\\244rme 1.cu\""), "{}", all.ptx);
    });
}

#[test]
fn encodings_decode_to_the_same_text() {
    let wide = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let saved = [
        b"// \xb5\r\nx".to_vec(),
        "\u{feff}// µ\rx".into(),
        wide(u16::to_le_bytes, "// µ\nx"),
        wide(u16::to_be_bytes, "\u{feff}// µ\r\nx"),
    ];
    for bytes in saved {
        assert_eq!(decode(&bytes), "// µ\nx");
    }
}

#[test]
fn a_device_newer_than_the_compiler_gets_its_highest_architecture() {
    isolated(&[], || {
        let all = compiled(&Request { architecture: 990, ..request("__global__ void k() {}") });
        assert!(all.notes[0].contains("does not know sm_990"));
        let chosen =
            compiled(&Request { options: vec!["-arch=sm_75".into()], ..request("__global__ void k() {}") });
        assert!(chosen.ptx.contains(".target sm_75"));
    });
}
