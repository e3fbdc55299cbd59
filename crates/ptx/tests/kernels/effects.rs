use graphlaunch_ptx::{Effects, Module, ParamWord, Use, effects};

use crate::corpus::{COLLECTIVES, ORDINARY, Source, TRICKY, TRICKY_DEBUG};

/// Effects in the notation of the corpus.
fn describe(effects: &Effects) -> String {
    if let Some(reason) = &effects.unknown {
        assert!(effects.pointers.iter().all(|used| used.reads && used.writes));
        return format!("unknown: {reason}");
    }
    let letters = |used: &Use| ["-", "r", "w", "rw"][usize::from(used.reads) + 2 * usize::from(used.writes)];
    let mut words: Vec<_> = effects.pointers.iter().map(|used| letters(used).to_owned()).collect();
    let is_own = |(name, used): &&(String, Use)| used.writes || !name.starts_with(['$', '_']);
    words.extend(
        effects.variables.iter().filter(is_own).map(|(name, used)| format!("{name}={}", letters(used))),
    );
    words.extend(effects.prints.then(|| "prints".into()));
    words.join(" ")
}

fn agrees(found: &str, expected: &str) -> bool {
    match expected.strip_prefix("unknown: ") {
        Some(words) => found.starts_with("unknown") && found.contains(words),
        None => found == expected,
    }
}

fn check(source: &Source, accept: fn(&str, &str) -> bool) {
    let mut wrong = Vec::new();
    for (kernel, expected) in source.expectations() {
        let found = describe(&effects(&source.module, kernel, &source.pointers(kernel)));
        if !accept(&found, expected) {
            wrong.push(format!("{kernel}: expected `{expected}`, found `{found}`"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn ordinary_kernels_are_known_exactly() {
    check(&ORDINARY, agrees);
}

#[test]
fn library_collectives_are_known_exactly() {
    check(&COLLECTIVES, agrees);
}

#[test]
fn tricks_with_addresses_are_followed_or_refused() {
    check(&TRICKY, agrees);
}

#[test]
fn unoptimised_code_hides_no_trick() {
    check(&TRICKY_DEBUG, |found, expected| found.starts_with("unknown") || found == expected);
}

#[test]
fn a_reason_names_the_source_line() {
    let line = 1 + TRICKY.text.lines().position(|line| line.starts_with("KERNEL loaded(")).unwrap();
    let reason = effects(&TRICKY.module, "loaded", &TRICKY.pointers("loaded")).unknown.unwrap();
    assert!(reason.ends_with(&format!("tricky.cu:{line})")), "{reason}");
}

#[test]
fn only_listed_words_are_buffers() {
    let of = |words: &[(usize, usize)]| {
        let words: Vec<_> = words.iter().map(|&(param, offset)| ParamWord { param, offset }).collect();
        describe(&effects(&ORDINARY.module, "vector_parameter", &words))
    };
    assert_eq!(of(&[(0, 8), (0, 0)]), "w r");
    assert_eq!(of(&[(0, 0), (0, 8), (0, 8)]), "r w w");
    for words in [&[(0, 0)][..], &[(0, 0), (0, 4)], &[(0, 9)], &[(1, 0)], &[(0, usize::MAX)]] {
        assert!(of(words).starts_with("unknown"), "{words:?}");
    }
    assert!(effects(&ORDINARY.module, "absent", &[]).unknown.is_some());
}

/// The effects of a body that finds two buffers in `a` and `b`, and an integer in `n`.
fn of_ptx(functions: &str, body: &str) -> String {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{functions}
        .entry k(.param .u64 first, .param .u64 second, .param .u64 third) {{
            .reg .b64 a, b, n, %rd<100000>; .reg .b32 %r<9>; .reg .pred p;
            ld.param.u64 a, [first]; ld.param.u64 b, [second]; ld.param.u64 n, [third];
            {body}
        }}"
    );
    let words = [0, 1].map(|param| ParamWord { param, offset: 0 });
    describe(&effects(&Module::parse(&text).unwrap(), "k", &words))
}

#[test]
fn hand_written_ptx_is_followed_or_refused() {
    let in_registers = ".func (.reg .b64 out) next(.reg .b64 in) { add.u64 out, in, 4; ret; }";
    let cases = [
        // A register that is assigned after its use in the text, or under a guard.
        ("mov.b64 %rd1, a; L: st.u8 [%rd1], 0; mov.b64 %rd1, b; bra L;", "w w"),
        ("mov.b64 %rd1, a; @p mov.b64 %rd1, n; st.u8 [%rd1], 0;", "unknown: does not come"),
        // An inner run shadows only the names that it declares.
        ("mov.b64 %rd1, a; { .reg .b64 %rd<2>; mov.b64 %rd1, b; mov.b64 %rd2, b; } st.u8 [%rd1], 0;", "w -"),
        ("mov.b64 %rd2, a; { .reg .b64 %rd<2>; mov.b64 %rd2, b; } st.u8 [%rd2], 0;", "w w"),
        ("call (%rd1), next, (b); ld.u8 %r1, [%rd1];", "- r"),
        ("add.u64 %rd1, a, %rd9; st.u64 [b], %rd1;", "unknown: stores an address"),
        ("st.u8 [%rd9], 0;", "unknown: does not come"),
        ("st.u32 [b], a;", "unknown: stores an address"),
        ("add.u64 %rd1, a, b; sub.u64 %rd2, %rd1, n; st.u8 [%rd2], 0;", "unknown: does not come"),
        (
            ".local .b64 l; st.local.u32 [l], a; ld.local.u32 %rd1, [l]; st.u8 [%rd1], 0;",
            "unknown: does not come",
        ),
        (".local .b64 l; st.local.u64 [n], a;", "unknown: does not come"),
        ("ld.param.u64 %rd1, [first+8]; selp.b64 %rd2, %rd1, a, p; st.u8 [%rd2], 0;", "unknown: outside"),
        (
            "sub.u64 %rd1, a, b; add.cc.u64 %rd2, %rd1, n; addc.u32 %r1, 0, 0; st.u32 [a], %r1;",
            "unknown: stores",
        ),
        ("cvt.u32.u64 %r1, a; ld.shared.u8 %r2, [%r1];", "unknown: indexes shared memory"),
        (".reg .v2 .b64 v; mov.b64 v.x, a;", "unknown: kind of variable"),
        ("teleport.b64 %rd1, n;", "unknown: not known"),
    ];
    for (body, expected) in cases {
        let found = of_ptx(in_registers, body);
        assert!(agrees(&found, expected), "{body}: {found}");
    }
}

#[test]
fn a_long_chain_against_the_text_order_is_followed() {
    let chain: String = (0..50_000).map(|i| format!("add.u64 %rd{i}, %rd{}, 4;\n", i + 1)).collect();
    assert_eq!(of_ptx("", &format!("st.u8 [%rd0], 0; {chain} mov.b64 %rd50000, b;")), "- w");
}

#[test]
fn calls_that_multiply_are_refused() {
    let padding = "L: ".repeat(100);
    let doubling = (1..60).map(|i| format!(".func f{i} {{ {padding} call f{0}; call f{0}; }}\n", i - 1));
    let functions = ".func f0 { ret; }\n".to_owned() + &doubling.collect::<String>();
    assert!(agrees(&of_ptx(&functions, "call f59;"), "unknown: too many calls"));
}

#[test]
fn a_variable_of_a_function_is_not_taken_for_the_modules() {
    for (body, inner, outer) in [
        ("st.global.u32 [count], 1;", None, 1),
        (".global .u32 count; st.global.u32 [count], 1;", Some("count"), 0),
        (".global .u32 count; ld.global.u32 r, [count];", None, 0),
        ("call tick;", Some("ticks"), 0),
        ("call elsewhere;", Some("ticks"), 1),
    ] {
        let text = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.global .u32 count;
             .func tick() {{ .global .u32 ticks; red.global.add.u32 [ticks], 1; }}
             .entry k() {{ .reg .u32 r; {body} }}"
        );
        let found = effects(&Module::parse(&text).unwrap(), "k", &[]);
        assert_eq!((found.inner_variable.as_deref(), found.variables.len()), (inner, outer), "{body}");
    }
}
