use crate::*;

const SAMPLE: &str = r#"// comment
.version 8.4
.target sm_90, debug
.address_size 64
.extern .func (.param .b32 r) vprintf (.param .b64 a, .param .b64 b);
.global .align 4 .s32 grid[2][3] = {{1}, {-2, 3}};
.global .align 8 .u64 links[] = {generic(grid)+4, 0xFF00(grid)};
.extern .shared .align 16 .b8 dynamic[];
.visible .entry k(.param .u64 .ptr .global .align 1 p, .param .align 8 .b8 s[24])
.maxntid 128, 1, 1
{
    .reg .b32 %r<4>;
    .loc 1 7 2
    .loc 2 9 1, function_name $L__s0, inlined_at 1 7 2
    .loc 2 3 1, function_name $L__s1+4, inlined_at 2 9 1
    @!%p1 ld.global.L2::128B.v2.f32 {%f1, _}, [%rd1+-8];
    { .reg .pred p, q; again: shfl.sync.up.b32 %r1|p, %tid.x, -1, 0f3F800000, 1.5e-1; }
    .pragma "nounroll";
    tex.2d.v4.f32.f32 {a, b, c, d}, [t, {x, y}];
}
.file 1 "caf\303\251.cu", 0, 0
.section .debug_str { $L__s0: .b8 95,0 }
"#;

#[test]
fn declarations_have_sizes_and_initial_values() {
    let module = Module::parse(SAMPLE).unwrap();
    assert_eq!((module.version, &module.files[&1][..]), ((8, 4), "café.cu"));
    let indices = module.variables[0].initializers.iter().map(|i| i.index);
    assert_eq!(indices.collect::<Vec<_>>(), [0, 3, 4]);
    let sizes = module.variables.iter().map(|v| v.size);
    assert_eq!(sizes.collect::<Vec<_>>(), [24, 16, 0]);
    assert!(matches!(
        module.variables[1].initializers[0].value,
        InitialValue::Address { offset: 4, generic: true, byte: None, .. }
    ));
    let kernel = module.function("k").unwrap();
    let params = kernel.params.iter().map(|p| (p.size, p.align));
    assert_eq!(params.collect::<Vec<_>>(), [(8, 8), (24, 8)]);
    assert_eq!(kernel.maxntid(), Some([128, 1, 1]));
}

#[test]
fn instructions_have_operands_spans_and_source_lines() {
    let module = Module::parse(SAMPLE).unwrap();
    let all: Vec<_> = module.function("k").unwrap().instructions().collect();
    let name = |name: &str| Operand::Name(name.into());
    assert_eq!(SAMPLE[all[0].mnemonic_span.clone()], all[0].mnemonic());
    assert_eq!(all[0].operands[1], Operand::Address { base: Some("%rd1".into()), offset: -8 });
    let calls = all[0].source.as_ref().unwrap().inlined_at.iter();
    assert_eq!(calls.map(|p| p.line).collect::<Vec<_>>(), [9, 7]);
    let expected = [
        Operand::Pair(name("%r1").into(), name("p").into()),
        name("%tid.x"),
        Operand::Integer(-1),
        Operand::F32(1f32.to_bits()),
        Operand::F64(0.15f64.to_bits()),
    ];
    assert_eq!(all[1].operands, expected);
    assert!(matches!(&all[2].operands[1], Operand::Other { names, .. } if names.len() == 3));
}

#[test]
fn damaged_text_gives_an_error_with_a_line_in_it() {
    let lines = SAMPLE.lines().count() as u32 + 1;
    for cut in 0..SAMPLE.len() {
        for damaged in [SAMPLE[..cut].to_owned(), [&SAMPLE[..cut], &SAMPLE[cut + 1..]].concat()] {
            if let Err(error) = Module::parse(&damaged) {
                assert!((1..=lines).contains(&error.line), "{error}");
            }
        }
    }
    let deep = format!(".version 8.0 .entry k() {}", "{".repeat(100_000));
    assert!(Module::parse(&deep).unwrap_err().cause.contains("nest"));
}

#[test]
fn a_module_cannot_end_inside_a_list() {
    for ending in [".unknown a,", ".file 1 \"k.cu\","] {
        let error = Module::parse(&format!(".version 9.0\n.target sm_90\n{ending}")).unwrap_err();
        assert_eq!(error.to_string(), "PTX line 3: expected more after `,`, but the text ends");
    }
}
