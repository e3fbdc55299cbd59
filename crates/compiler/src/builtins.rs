//! The PTX of the kernels that move data. It needs no compiler, so neither does a graph of cubins.

use graphlaunch_ir::Builtin;
use graphlaunch_model::DeviceProfile;

/// Every built-in kernel, with its word size.
pub fn builtins() -> impl Iterator<Item = (Builtin, u8)> {
    let kinds = [Builtin::Copy, Builtin::Fill, Builtin::Exchange].into_iter();
    kinds
        .flat_map(|builtin| [1, 2, 4, 8, 16].map(|width| (builtin, width)))
        .filter(|kernel| *kernel != (Builtin::Fill, 16))
}

/// A built-in kernel's entry in [`builtin_ptx`].
pub fn builtin_symbol(builtin: Builtin, width: u8) -> String {
    let verb = match builtin {
        Builtin::Copy => "copy",
        Builtin::Fill => "fill",
        Builtin::Exchange => "exchange",
    };
    format!("graphlaunch_{verb}_{width}")
}

/// The module of built-in kernels. Where the device allows relaxed edges, each waits first.
pub fn builtin_ptx(device: &DeviceProfile) -> String {
    let (target, wait) = if device.has_programmatic_launch() {
        (90, "griddepcontrol.wait;")
    } else {
        (device.architecture.min(75), "")
    };
    let entries: String = builtins().map(|(builtin, width)| entry(builtin, width, wait)).collect();
    format!(".version 7.8\n.target sm_{target}\n.address_size 64\n{entries}")
}

fn entry(builtin: Builtin, width: u8, wait: &str) -> String {
    let symbol = builtin_symbol(builtin, width);
    let (ty, one, other) = match width {
        16 => ("v2.u64".into(), "{%a0, %a1}", "{%b0, %b1}"),
        _ => (format!("u{}", 8 * u32::from(width)), "%a0", "%b0"),
    };
    let source = format!("mad.lo.u64 %there, %word, {width}, %second;\n    ld.global.{ty} {one}, [%there];");
    let fetch = match builtin {
        Builtin::Fill => "mov.b64 %a0, %second;".into(),
        Builtin::Copy => source,
        Builtin::Exchange => {
            format!("{source}\n    ld.global.{ty} {other}, [%here];\n    st.global.{ty} [%there], {other};")
        }
    };
    format!(
        "
.visible .entry {symbol}(.param .u64 first, .param .u64 second, .param .u64 count)
{{
    .reg .pred %done;
    .reg .b32 %thread, %block, %threads, %blocks;
    .reg .b64 %first, %second, %count, %word, %stride, %here, %there, %a0, %a1, %b0, %b1;
    {wait}
    ld.param.u64 %first, [first];
    ld.param.u64 %second, [second];
    ld.param.u64 %count, [count];
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %blocks, %nctaid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    cvt.u64.u32 %word, %thread;
    mul.wide.u32 %stride, %threads, %blocks;
NEXT:
    setp.ge.u64 %done, %word, %count;
    @%done bra DONE;
    mad.lo.u64 %here, %word, {width}, %first;
    {fetch}
    st.global.{ty} [%here], {one};
    add.u64 %word, %word, %stride;
    bra NEXT;
DONE:
    ret;
}}
"
    )
}
