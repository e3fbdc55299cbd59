//! Every refusal names the plan's line and the cause, and comes before anything runs.

use crate::{COUNTER, Folder, Outcome};

/// Each line of `cases` is `plan text => cause`. The text goes on line 5, in place of `@` in `frame`.
#[track_caller]
fn refuses(frame: &str, cases: &str) {
    let folder = Folder::new("");
    for case in cases.trim().lines() {
        let (text, cause) = case.trim().split_once(" => ").unwrap();
        folder.write("plan.toml", frame.replace('@', text));
        let outcome = folder.call("run").ends(2, &["error: plan.toml:5: ", cause]);
        assert_eq!(outcome.stdout, "");
    }
}

const STEP: &str = "sources = ['kernels.cu']
constants = { size = 4 }
buffers = { xs = { type = 'f32', shape = [4] }, ys = { type = 'f32', shape = [4] }, grid = { type = 'i32', shape = [2, 2] } }
graphs.main = [{ launch = 'greet', grid = 1, block = 1 },
@
]";

#[test]
fn an_error_underlines_its_cause() {
    let stderr = Folder::new(&COUNTER.replace("block =", "blok =")).call("run").ends(2, &[]).stderr;
    let expected = r#"error: plan.toml:8: a `launch` step has no key `blok`; did you mean `block`?
       8 |   { launch = "add", grid = 1, blok = 2, args = ["x", "y", 1] },
         |                               ^^^^
"#;
    assert_eq!(stderr, expected);
}

#[test]
fn misspelt_names_get_the_nearest() {
    refuses(
        STEP,
        "{ lanch = 'add' } => did you mean `launch`?
         { do = 'mian' } => no graph `mian`; did you mean `main`?
         { repeat = 'sise', do = [] } => did you mean `size`?
         { swap = ['xs', 'gird'] } => no buffer `gird`; did you mean `grid`?
         { launch = 'revers', grid = 1 } => no kernel `revers`; did you mean `reverse`?
         { launch = 'putt<1>', grid = 1 } => no kernel `putt<1>`
         { launch = 'reverse', grid = 1, args = ['gird'] } => did you mean `grid`?
         { launch = 'reverse', grid = 1, args = ['xs'], effects = ['raed'] } => did you mean `read`?
         { copy = 'xs', to = 'tabel' } => did you mean `table`?
         { fill = 1, to = 'ofset' } => did you mean `offset`?
         { fill = 'sqr(2)', to = 'xs' } => did you mean `sqrt`?",
    );
}

#[test]
fn malformed_steps_are_refused() {
    refuses(
        STEP,
        "'main' => expected a step
         {} => a step needs `launch`
         { do = [], as = 't' } => `do` alone
         { copy = 'xs', fill = 1 } => cannot go together
         { copy = 'xs' } => the key `to` is missing
         { copy = 'xs', to = 'grid' } => a copy does not convert
         { copy = 'xs[1:]', to = 'ys' } => 3 elements
         { copy = 'xs[0]', to = 'offset' } => holds u32, not f32
         { copy = 'table[0]', to = 'offset' } => copy through a buffer
         { swap = ['xs'] } => two buffers
         { swap = ['xs', 'xs'] } => share no memory
         { swap = ['xs[1:]', 'ys[1:]'] } => whole buffers
         { swap = ['xs', 'grid'] } => one type and shape
         { fill = 0.5, to = 'grid' } => 0.5 does not fit i32
         { fill = { f64 = 1 }, to = 'xs' } => holds f32, not f64
         { fill = 1, to = 'table' } => { f32 = 1.0 }
         { fill = 'ys', to = 'xs' } => `ys` is a buffer
         { fill = '$step', to = 'xs' } => outside its loop
         { repeat = 2, as = 't', do = [] }, { fill = 't', to = 'xs' } => `t` is used outside its loop
         { repeat = 2, as = 'size', do = [] } => rename the index
         { repeat = -1, do = [] } => as a number of passes
         { repeat = 1.5, do = [] } => whole number
         { repeat = true, do = [] } => this is a boolean
         { repeat = 5, do = [{ fill = 1, to = 'xs[$step]' }] } => from 0 to 3",
    );
}

#[test]
fn malformed_launches_are_refused() {
    refuses(
        STEP,
        "{ launch = 'greet' } => needs `threads` or `grid`
         { launch = 'greet', grid = 1, threads = 1 } => cannot go together
         { launch = 'greet', grid = [1, 1, 1, 1] } => one to three
         { launch = 'greet', grid = 'size - 4' } => comes to 0
         { launch = 'greet', grid = 1, block = [64, 64] } => 4096 threads
         { launch = 'greet', grid = 1, shared = 1e9 } => shared memory
         { launch = 'add', grid = 1, args = ['xs', 'ys'] } => takes 3 arguments
         { launch = 'add', grid = 1, args = ['xs', 'grid', 1] } => argument 2 of 3
         { launch = 'add', grid = 1, args = ['xs', 'ys', 1e99] } => does not fit f32
         { launch = 'add', grid = 1, args = ['xs', 'ys', { i32 = 1 }] } => type i32
         { launch = 'add', grid = 1, args = ['xs', 'ys', { a = 1, b = 2 }] } => a struct is a list
         { launch = 'add', grid = 1, args = ['xs', 'ys', 1], effects = ['read'] } => 1 effects
         { launch = 'scale', grid = 1, args = [['xs', 1]] } => has 3 fields",
    );
}

#[test]
fn malformed_expressions_and_slices_are_refused() {
    refuses(
        STEP,
        "{ fill = '', to = 'xs' } => expected a number or a name
         { fill = '(1', to = 'xs' } => expected `)`
         { fill = '1,5', to = 'xs' } => before `,5`
         { fill = '2size', to = 'xs' } => `2size` is not a number
         { fill = '2 ** 3', to = 'xs' } => no powers
         { fill = '1 / (size - 4)', to = 'xs' } => divides by zero
         { fill = 'sqrt(-1)', to = 'xs' } => negative
         { fill = 1e999, to = 'xs' } => out of range
         { fill = 1, to = 'xs[4]' } => from 0 to 3
         { fill = 1, to = 'xs[-1]' } => from 0 to 3
         { fill = 1, to = 'xs[3:1]' } => ends before it starts
         { fill = 1, to = 'xs[0, 0]' } => more indices than axes
         { fill = 1, to = 'xs[::2]' } => stride
         { fill = 1, to = 'grid[:, 0]' } => contiguous
         { fill = 1, to = 'xs[1' } => expected `]`",
    );
}

#[test]
fn malformed_tables_are_refused() {
    refuses(
        "graphs.main = []\nconstants.n = 1\n\n\n@",
        "bufers = {} => did you mean `buffers`?
         sources = [“a.cu”] => straight quotes
         sources = ['absent.cu'] => cannot read absent.cu
         sources = ['.'] => not a file
         options = [1] => expected a string
         constants.n = 2 => not valid TOML
         constants.a = 'nn' => did you mean `n`?
         constants.a = 'a + 1' => depends on itself: a -> a
         constants.a-b = 1 => cannot be a name
         buffers.n = { type = 'u8', shape = 1 } => both a constant and a buffer
         buffers.x = { shape = 1 } => `type` is missing
         buffers.x = { type = 'float', shape = 1 } => no type `float`
         buffers.x = { type = 'u8', shape = -1 } => whole number
         buffers.x = { type = 'u8', shape = 1, fill = 256 } => does not fit u8
         buffers.x = { type = 'u8', shape = 1, fill = 1, file = 'x' } => cannot go together
         buffers.x = { type = 'u8', shape = 1, fill = 1, temporary = true } => no value before a run
         buffers.x = { type = 'u8', shape = 1, pinned = true, temporary = true } => both temporary and pinned
         buffers.x = { type = 'u8', shape = 1, random = [2, 1] } => least value first
         buffers.x = { type = 'f32', shape = 1, random = [0, inf] } => finite
         buffers.x = { type = 'u8', shape = 1, file = 'absent.txt' } => absent.txt: cannot read
         buffers.x = { type = 'u8', shape = [1, 1], file_axes = [1, 1] } => each of the 2 axes
         buffers.x = { type = 'f64', shape = [1e18, 1e18] } => limit of 1 TiB",
    );
    Folder::new("").call("run").ends(2, &["plan.toml has nothing to run"]);
}

#[test]
fn a_graph_that_calls_itself_is_named_with_its_cycle() {
    let plan =
        "[graphs]\nmain = [{ do = 'a' }]\na = [{ repeat = 2, do = 'b' }]\nb = [{ do = [{ do = 'a' }] }]";
    Folder::new(plan).call("run").ends(2, &["plan.toml:4: the graph `a` calls itself: a -> b -> a"]);
}

#[test]
fn limits_are_refused_without_the_work() {
    let chain = |length: usize, calls: usize| {
        let link = |at: usize| format!("g{at} = [{}]\n", format!("{{ do = 'g{}' }},", at + 1).repeat(calls));
        format!(
            "[graphs]\nmain = [{{ do = 'g0' }}]\ng{length} = []\n{}",
            (0..length).map(link).collect::<String>()
        )
    };
    let constant = |text: String| format!("graphs.main = []\nconstants.a = '{text}'");
    Folder::new(&chain(99, 1)).call("run").ends(0, &[]);
    for (plan, cause) in [
        (chain(100, 1), "limit of 100"),
        (chain(5000, 1), "limit of 100"),
        (chain(60, 2), "limit of 2000000 steps"),
        (constant("(".repeat(5000)), "limit of 100"),
        (constant("1+".repeat(4000) + "1"), "limit of 100"),
        (constant("1".repeat(20_000)), "limit of 10000 characters"),
        (format!("graphs.main = {}", "[{ do = ".repeat(5000)), "not valid TOML"),
        (" ".repeat(33 << 20), "limit of 32 MiB"),
    ] {
        Folder::new(&plan).call("run").ends(2, &[cause]);
    }
    let plan = "graphs.main = []\nbuffers.x = { type = 'u8', shape = 1.09e12, fill = 1 }";
    Folder::new(plan).call("run").ends(1, &["plan.toml:2: ", "memory"]);
}

#[test]
fn faults_in_sources_name_their_files() {
    let folder = Folder::new(&COUNTER.replace("\"kernels.cu\"", "'kernels.cu', 'more.cu'"));
    folder.write("more.cu", "__global__ void add() {}");
    folder.call("run").ends(2, &["plan.toml:8: `add` is in both kernels.cu and more.cu"]);
    folder.write("more.cu", "\n__global__ void other() { undefined(); }");
    folder.call("run").ends(2, &["plan.toml:1: more.cu does not compile", "more.cu(2)"]);
}

#[test]
fn what_is_not_a_plan_is_refused() {
    let folder = Folder::new("");
    Outcome::of(&mut folder.bare("run absent.toml")).ends(2, &["cannot read absent.toml"]);
    Folder::new(&format!("```toml\n{COUNTER}```")).call("run").ends(2, &["remove the ``` lines"]);
    Outcome::of(&mut folder.bare("run .")).ends(2, &["is a folder"]);
    Outcome::of(&mut folder.bare("run kernels.cu")).ends(2, &["kernels.cu is device code, not a plan"]);
}

#[test]
fn flags_and_choices_are_checked() {
    refuses(
        STEP,
        "{ repeat = 3, do = [], until = 'gird[0, 0]' } => did you mean `grid`?
         { repeat = 3, do = [], untill = 'grid[0, 0]' } => did you mean `until`?
         { repeat = 3, do = [], until = 'grid' } => one i32 or u32 element
         { repeat = 3, do = [], while = 'xs[0]' } => one i32 or u32 element
         { repeat = 3, do = [], until = 'grid[0, 0]', while = 'grid[0, 1]' } => cannot go together
         { repeat = 3, do = [], every = 2 } => `every` needs `until` or `while`
         { repeat = 3, do = [], until = 'grid[0, 0]', every = 0 } => a whole number from 1
         { repeat = 2, as = 't', do = [], until = 'grid[0, t]' } => `t` is used outside its loop
         { repeat = 3, do = [{ if = 'grid[0, $step]', do = [] }] } => on pass 2
         { if = 'grid[0, 0]', else = [] } => `do` is missing
         { if = 'grid[0, 0]', do = [], else = 'mian' } => did you mean `main`?
         { if = 'grid[0]', do = [] } => one i32 or u32 element
         { if = 1, do = [] } => a buffer's name
         { switch = 'grid[0, 0]' } => `cases` is missing
         { switch = 'grid[0, 0]', cases = 'main' } => expected a list
         { switch = 'grid[0, 0]', cases = [[], 'main'] } => itself",
    );
}

#[test]
fn prints_and_saves_are_checked() {
    refuses(
        STEP,
        "{ print = 'gird' } => did you mean `grid`?
         { print = 'xs[4]' } => 4 is out of range
         { save = 'xs' } => `to` is missing
         { save = 'xs', to = 'xs_{size.npy' } => is not closed
         { save = 'xs', to = 'xs_{sise}.npy' } => did you mean `size`?
         { save = 'xs', to = 'xs_{$step}.npy' } => `$step` is used outside its loop
         { save = 'xs', to = 'nowhere/xs.npy' } => nowhere",
    );
}

#[test]
fn clusters_and_cooperation_are_checked() {
    refuses(
        STEP,
        "{ launch = 'greet', grid = 4, cluster = 3 } => must divide the grid
         { launch = 'greet', grid = [4, 4], cluster = [4, 4] } => at most 8 blocks
         { launch = 'greet', grid = 4, cluster = [] } => one to three extents
         { launch = 'greet', grid = 4, cooperative = 'yes' } => true or false",
    );
}

#[test]
fn bad_formulas_and_flags() {
    refuses(
        STEP,
        "{ map = 'a', with = { a = 'grid' }, to = 'xs' } => [2, 2]
         { stencil = 'a(1)', with = { a = 'ys' }, to = 'xs', edge = 'mirror' } => an edge is
         { reduce = 'a', with = { a = 'ys' }, to = 'xs[0]', op = 'mean' } => `op` is
         { repeat = 9, do = [], until = 'xs < 5' } => not a condition
         { repeat = 9, do = [], until = 'xs[0]' } => which is f32[4]",
    );
}
