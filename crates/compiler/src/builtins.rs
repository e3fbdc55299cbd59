//! Our own kernels, which move data and test flags. They are PTX, so they need no compiler.

use graphlaunch_ir::{Access, Builtin, Callee, Expr, Launch, Op, Pointer, Scalar, ScalarType, Slice};
use graphlaunch_model::DeviceProfile;

/// The 64-bit words of the state of a loop that has a flag.
pub(crate) mod loop_state {
    /// The latch: 1 until the loop has ended.
    pub const GOING: usize = 0;
    /// The passes that it made, modulo the period of its swaps.
    pub const CYCLE_POSITION: usize = 1;
    pub const COUNT: usize = 2;
    /// This and the next two are sums over all the times that the loop runs.
    pub const PASSES: usize = 3;
    pub const STOPPED: usize = 4;
    pub const EXHAUSTED: usize = 5;
    pub const WORDS: usize = 6;
}

/// One 8-byte parameter.
pub(crate) enum Operand {
    Memory(Slice, Access),
    Number(Expr, ScalarType),
}

/// A launch of `blocks` of `threads`.
pub(crate) fn builtin_launch<const N: usize>(
    builtin: Builtin,
    width: u8,
    [blocks, threads]: [u32; 2],
    operands: [Operand; N],
) -> Op {
    let mut launch =
        Launch::new(Callee::Builtin(builtin, width), [blocks, 1, 1], [threads, 1, 1], vec![0; 8 * N]);
    for (offset, operand) in (0..).step_by(8).zip(operands) {
        match operand {
            Operand::Memory(slice, access) => {
                launch.pointers.push(Pointer { offset, to: slice.into(), access })
            }
            Operand::Number(value, ty) => match value.constant().and_then(|number| number.to_bits(ty)) {
                Some(bits) => launch.bytes[offset..offset + 8].copy_from_slice(&bits.to_le_bytes()),
                None => launch.scalars.push(Scalar { offset, ty, value }),
            },
        }
    }
    Op::Launch(launch.into())
}

/// Every built-in kernel, with its word size.
pub fn builtins() -> impl Iterator<Item = (Builtin, u8)> {
    let movers = [Builtin::Copy, Builtin::Fill, Builtin::Exchange]
        .into_iter()
        .flat_map(|builtin| [1, 2, 4, 8, 16].map(|width| (builtin, width)));
    movers.filter(|kernel| *kernel != (Builtin::Fill, 16)).chain([(Builtin::Begin, 8), (Builtin::Test, 8)])
}

/// A built-in kernel's entry in [`builtin_ptx`].
pub fn builtin_symbol(builtin: Builtin, width: u8) -> String {
    format!("graphlaunch_{builtin:?}_{width}").to_lowercase()
}

/// The module of built-in kernels. Where the device allows relaxed edges, each starts by waiting for its
/// predecessors.
pub fn builtin_ptx(device: &DeviceProfile) -> String {
    let (target, wait) = if device.has_programmatic_launch() {
        (90, "griddepcontrol.wait;")
    } else {
        (device.architecture.min(75), "")
    };
    let entries: String = builtins().map(|(builtin, width)| entry(builtin, width, wait)).collect();
    format!(".version 7.8\n.target sm_{target}\n.address_size 64\n{entries}")
}

/// A kernel whose parameters are in registers of the same names, and which returns at once if its guard is
/// zero.
fn entry(builtin: Builtin, width: u8, wait: &str) -> String {
    let (names, body): (&[&str], _) = match builtin {
        Builtin::Begin | Builtin::Test => (
            &["state", "flag", "most", "while_set", "every", "period", "report", "guard"],
            flag_test(builtin),
        ),
        _ => (&["first", "second", "count", "guard"], mover(builtin, width)),
    };
    let symbol = builtin_symbol(builtin, width);
    let parameters: Vec<String> = names.iter().map(|name| format!(".param .u64 {name}")).collect();
    let loads: String = names
        .iter()
        .map(|name| format!("\n    .reg .b64 %{name};\n    ld.param.u64 %{name}, [{name}];"))
        .collect();
    format!(
        "
.visible .entry {symbol}({})
{{
    .reg .pred %skip;
    .reg .b32 %latch;
    {wait}{loads}
    setp.eq.u64 %skip, %guard, 0;
    @%skip bra START;
    ld.global.u32 %latch, [%guard];
    setp.eq.u32 %skip, %latch, 0;
    @%skip bra DONE;
START:{body}
DONE:
    ret;
}}
",
        parameters.join(", ")
    )
}

fn mover(builtin: Builtin, width: u8) -> String {
    let (ty, one, other) = match width {
        16 => ("v2.u64".into(), "{%a0, %a1}", "{%b0, %b1}"),
        _ => (format!("u{}", 8 * u32::from(width)), "%a0", "%b0"),
    };
    let source = format!("mad.lo.u64 %there, %word, {width}, %second;\n    ld.global.{ty} {one}, [%there];");
    let fetch = match builtin {
        Builtin::Fill => "mov.b64 %a0, %second;".into(),
        Builtin::Exchange => {
            format!("{source}\n    ld.global.{ty} {other}, [%here];\n    st.global.{ty} [%there], {other};")
        }
        _ => source,
    };
    format!(
        "
    .reg .b32 %thread, %block, %threads, %blocks;
    .reg .b64 %word, %stride, %here, %there, %a0, %a1, %b0, %b1;
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %blocks, %nctaid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    cvt.u64.u32 %word, %thread;
    mul.wide.u32 %stride, %threads, %blocks;
NEXT:
    setp.ge.u64 %skip, %word, %count;
    @%skip bra DONE;
    mad.lo.u64 %here, %word, {width}, %first;
    {fetch}
    st.global.{ty} [%here], {one};
    add.u64 %word, %word, %stride;
    bra NEXT;"
    )
}

/// Decides, with some number of passes made, whether the loop goes on.
fn flag_test(builtin: Builtin) -> String {
    use loop_state::{COUNT, CYCLE_POSITION, EXHAUSTED, GOING, PASSES, STOPPED};
    let [going, cycle_position, count, passes, stopped, exhausted] =
        [GOING, CYCLE_POSITION, COUNT, PASSES, STOPPED, EXHAUSTED]
            .map(|word| format!("[%state+{}]", 8 * word));
    // An `until` loop does not look at its flag before the first pass.
    let made = match builtin {
        Builtin::Begin => format!(
            "mov.u64 %made, 0;
    st.global.u64 {going}, 1;
    setp.ne.u64 %tests, %while_set, 0;
    mov.u32 %value, 0;
    @%tests ld.global.u32 %value, [%flag];"
        ),
        _ => format!(
            "ld.global.u64 %word, {going};
    ld.global.u64 %made, {count};
    ld.global.u32 %value, [%flag];
    setp.eq.u64 %skip, %word, 0;
    @%skip bra DONE;
    add.u64 %made, %made, 1;
    setp.eq.u64 %tests, %every, 1;
    @%tests bra COUNTED;
    rem.u64 %word, %made, %every;
    setp.eq.u64 %tests, %word, 0;
COUNTED:"
        ),
    };
    format!(
        "
    .reg .pred %tests, %is_while, %set, %spent, %stops, %idle;
    .reg .b32 %value;
    .reg .b64 %made, %word;
    {made}
    st.global.u64 {count}, %made;
    setp.ne.u64 %is_while, %while_set, 0;
    setp.ne.u32 %set, %value, 0;
    setp.ge.u64 %spent, %made, %most;
    xor.pred %stops, %set, %is_while;
    and.pred %stops, %stops, %tests;
    and.pred %idle, %is_while, %spent;
    not.pred %idle, %idle;
    and.pred %stops, %stops, %idle;
    or.pred %skip, %stops, %spent;
    @!%skip bra DONE;
    st.global.u64 {going}, 0;
    rem.u64 %word, %made, %period;
    st.global.u64 {cycle_position}, %word;
    red.global.add.u64 {passes}, %made;
    @%stops red.global.add.u64 {stopped}, 1;
    @!%stops red.global.add.u64 {exhausted}, 1;
    setp.ne.u64 %skip, %report, 0;
    add.u64 %made, %made, 1;
    @%skip st.global.u64 [%report], %made;"
    )
}
