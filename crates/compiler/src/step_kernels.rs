//! The kernels that count the steps of an archive's entry on the device, collect an output, and test one. They are
//! PTX, since an archive runs without a compiler.

use graphlaunch_model::DeviceProfile;

/// The size of each kernel's block.
pub const THREADS: u32 = 256;
const MOST_BLOCKS: u64 = 1024;
const WIDTHS: [usize; 4] = [1, 2, 4, 8];

/// A launch of `append(from, to, counter, words)`, which copies `words` to the counter's place among such copies.
pub struct Append {
    /// The kernel for the widest word that the copy allows.
    pub symbol: String,
    /// The size of the grid.
    pub blocks: u32,
    /// The last argument.
    pub words: u64,
}

/// How to append the `bytes` at `address` to a buffer of its own.
pub fn append(address: u64, bytes: u64) -> Append {
    let width = 1 << (address | bytes | 8).trailing_zeros();
    let words = bytes / width;
    let blocks = words.div_ceil(THREADS.into()).clamp(1, MOST_BLOCKS) as u32;
    Append { symbol: format!("graphlaunch_append_{width}"), blocks, words }
}

/// The symbol of `advance(tested, count, bits, mask, counter, flag)` for elements of `width` bytes. Its one block adds 1
/// to the counter, and sets the flag to whether each element has `bits` under `mask`.
pub fn advance(width: usize) -> String {
    format!("graphlaunch_advance_{width}")
}

/// The module that holds them.
pub fn ptx(device: &DeviceProfile) -> String {
    let kernels: String =
        WIDTHS.into_iter().flat_map(|width| [append_kernel(width), advance_kernel(width)]).collect();
    format!(".version 7.8\n.target sm_{}\n.address_size 64\n{kernels}", device.architecture.min(75))
}

/// A kernel whose parameters are in registers of the same names.
fn kernel(symbol: &str, parameters: &[&str], body: &str) -> String {
    let declared: Vec<_> = parameters.iter().map(|name| format!(".param .u64 {name}")).collect();
    let load = |name| format!("\n    .reg .b64 %{name};\n    ld.param.u64 %{name}, [{name}];");
    let loads: String = parameters.iter().map(load).collect();
    format!("\n.visible .entry {symbol}({})\n{{{loads}{body}\n    ret;\n}}\n", declared.join(", "))
}

fn append_kernel(width: usize) -> String {
    let bits = 8 * width;
    let body = format!(
        "
    .reg .pred %done;
    .reg .b32 %thread, %block, %blocks;
    .reg .b64 %word, %stride, %step, %there, %here, %value;
    mov.u32 %thread, %tid.x;
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mad.lo.u32 %thread, %block, {THREADS}, %thread;
    cvt.u64.u32 %word, %thread;
    mul.wide.u32 %stride, %blocks, {THREADS};
    ld.global.u64 %step, [%counter];
NEXT:
    setp.ge.u64 %done, %word, %words;
    @%done bra END;
    mad.lo.u64 %there, %word, {width}, %from;
    ld.global.u{bits} %value, [%there];
    mad.lo.u64 %here, %step, %words, %word;
    mad.lo.u64 %here, %here, {width}, %to;
    st.global.u{bits} [%here], %value;
    add.u64 %word, %word, %stride;
    bra NEXT;
END:"
    );
    kernel(&format!("graphlaunch_append_{width}"), &["from", "to", "counter", "words"], &body)
}

fn advance_kernel(width: usize) -> String {
    let loaded = 8 * width;
    let body = format!(
        "
    .reg .pred %done, %same, %all;
    .reg .b32 %thread, %ends;
    .reg .b64 %element, %there, %value, %differences, %step;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %element, %thread;
    mov.b64 %differences, 0;
NEXT:
    setp.ge.u64 %done, %element, %count;
    @%done bra VOTE;
    mad.lo.u64 %there, %element, {width}, %tested;
    ld.global.u{loaded} %value, [%there];
    and.b64 %value, %value, %mask;
    xor.b64 %value, %value, %bits;
    or.b64 %differences, %differences, %value;
    add.u64 %element, %element, {THREADS};
    bra NEXT;
VOTE:
    setp.eq.u64 %same, %differences, 0;
    bar.red.and.pred %all, 0, %same;
    setp.ne.u32 %done, %thread, 0;
    @%done bra END;
    selp.u32 %ends, 1, 0, %all;
    st.global.u32 [%flag], %ends;
    ld.global.u64 %step, [%counter];
    add.u64 %step, %step, 1;
    st.global.u64 [%counter], %step;
END:"
    );
    kernel(&advance(width), &["tested", "count", "bits", "mask", "counter", "flag"], &body)
}
