//! Progress, interruption, printing, and PTX that a compiler seldom writes.

use std::collections::HashSet;
use std::io::Write;
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{Backend, Failure, Image};
use graphlaunch_sim::Options;

use crate::support::{Rig, compile, launch};

/// What kernels have printed.
#[derive(Clone, Default)]
pub struct Printed(Arc<Mutex<Vec<u8>>>);

impl Printed {
    pub fn by(rig: &Rig) -> Self {
        let printed = Self::default();
        rig.simulator.print_to(Box::new(printed.clone()));
        printed
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

impl Write for Printed {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn printf_formats_as_c_does() {
    let source = r#"extern "C" __global__ void say(int n, float x) {
        char own[] = {'o', 'k', char('0' - n), 0};
        printf("%d|%+05d|%-4u|%#x|%llX|%.3d|%c|%5s|%.2s|%%\n", n, -n, 7u, 255, 1ull << 43, 4, 'z', own, "abc");
        printf("%f|%8.2f|%e|%G|%g|%g|%*d|%f|%a\n", x, -x, x, x * 1e-9, x, 1e6, 3, 1, x / 0.0, x);
    }"#;
    let rig = Rig::default();
    let (printed, say) = (Printed::by(&rig), rig.kernel(&compile("say.cu", source), "say"));
    rig.submit(&launch(&say, 1, 1, &[-3i64 as u64, 12.5f32.to_bits().into()])).unwrap();
    let expected = "-3|+0003|7   |0xff|80000000000|004|z|  ok3|ab|%\n\
        12.500000|  -12.50|1.250000e+01|1.25E-08|12.5|1e+06|  1|inf|0x1.9p+3\n";
    assert_eq!(printed.text(), expected);
}

#[test]
fn float_atomics_depend_on_the_launch_and_the_seed() {
    let source = r#"extern "C" __global__ void sum(float* total) {
        atomicAdd(total, 1.0f / (1 + blockIdx.x * blockDim.x + threadIdx.x));
    }"#;
    let ptx = compile("sum.cu", source);
    let totals = |seed| {
        let rig = Rig::with(Options { seed, threads: Some(1), ..Options::default() });
        let sum = rig.kernel(&ptx, "sum");
        [(); 8].map(|()| {
            let total = rig.upload("total", &[0]);
            rig.submit(&launch(&sum, 16, 64, &[total.at(0)])).unwrap();
            rig.download(&total)[0]
        })
    };
    assert_eq!(totals(1), totals(1));
    assert_ne!(totals(1), totals(2));
    assert!(HashSet::from(totals(1)).len() > 1);
    let exact: f32 = (1..=1024).map(|n| 1.0 / n as f32).sum();
    assert!(totals(1).iter().all(|&bits| (f32::from_bits(bits) - exact).abs() < 1e-3));
}

#[test]
fn blocks_may_wait_for_earlier_ones_on_any_number_of_threads() {
    let source = r#"extern "C" __global__ void chain(volatile unsigned* sums) {
        if (threadIdx.x != 40) return;
        unsigned before = 0;
        while (blockIdx.x > 0 && (before = sums[blockIdx.x - 1]) == 0) {}
        sums[blockIdx.x] = before + 2;
    }"#;
    let ptx = compile("chain.cu", source);
    for threads in [1, 3] {
        let rig = Rig::with(Options { threads: Some(threads), ..Options::default() });
        let sums = rig.upload("sums", &[0; 300]);
        rig.submit(&launch(&rig.kernel(&ptx, "chain"), 300, 64, &[sums.at(0)])).unwrap();
        assert_eq!(rig.download(&sums), (1..=300).map(|n| 2 * n).collect::<Vec<_>>());
    }
}

const HEADER: &str = ".version 7.0\n.target sm_70\n.address_size 64\n";

#[test]
fn an_endless_kernel_can_be_interrupted_and_later_work_runs() {
    let rig = Rig::default();
    let ptx = format!("{HEADER} .entry endless() {{ again: bra again; }} .entry brief() {{ ret; }}");
    let endless = launch(&rig.kernel(&ptx, "endless"), 8, 64, &[]);
    let error = std::thread::scope(|scope| {
        let running = scope.spawn(|| rig.submit(&endless));
        while !running.is_finished() {
            rig.simulator.interrupt();
            std::thread::yield_now();
        }
        running.join().unwrap().unwrap_err()
    });
    assert_eq!(error.kind, Failure::Interrupted);
    rig.submit(&launch(&rig.kernel(&ptx, "brief"), 1, 1, &[])).unwrap();
}

/// A branch table, shadowed names, and a side branch that stands after the place where lanes meet.
const BY_HAND: &str = "
.global .u32 table[3] = {10, 20, 30};
.global .u64 second = generic(table) + 4;
.entry by_hand(.param .u64 out) {
    .reg .b32 %r<4>;
    .reg .b64 %rd<3>;
    .reg .pred p;
    mov.u32 %r0, %tid.x;
    rem.u32 %r1, %r0, 3;
    cases: .branchtargets one, two, late;
    brx.idx %r1, cases;
one:
    mov.u32 %r2, 1;
    { .reg .b32 %r2; mov.u32 %r2, 3; one: sub.u32 %r2, %r2, 1; setp.ne.u32 p, %r2, 0; @p bra one; }
    bra meet;
two:
    ld.global.u64 %rd0, [second];
    ld.u32 %r2, [%rd0+4];
meet:
    activemask.b32 %r3;
    ld.param.u64 %rd0, [out];
    mad.wide.u32 %rd1, %r0, 8, %rd0;
    st.global.v2.u32 [%rd1], {%r2, %r3};
    ret;
late:
    mov.u32 %r2, WARP_SZ;
    bra meet;
}";

#[test]
fn lanes_meet_again_whatever_the_order_of_the_text() {
    let rig = Rig::default();
    let out = rig.upload("out", &[0; 12]);
    rig.submit(&launch(&rig.kernel(&[HEADER, BY_HAND].concat(), "by_hand"), 1, 6, &[out.at(0)])).unwrap();
    assert_eq!(rig.download(&out), [1, 63, 30, 63, 32, 63].repeat(2));
}

#[test]
fn damaged_ptx_is_refused_or_decoded_without_a_panic() {
    let text = [HEADER, BY_HAND].concat();
    let rig = Rig::default();
    let accepted = (0..text.len()).filter(|&cut| {
        let damaged = [&text[..cut], &text[cut + 1..]].concat();
        rig.simulator
            .load("damaged", Image::Ptx(&damaged))
            .and_then(|module| module.function("by_hand"))
            .is_ok()
    });
    assert!((1..text.len() / 2).contains(&accepted.count()));
}
