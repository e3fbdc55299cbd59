//! What plans mean.

use crate::{COUNTER, Folder, Outcome};

/// A plan with the `f32` buffers `x` and `y`, of four elements, that runs `steps`.
fn with_steps(steps: &str) -> Folder {
    Folder::new(&format!(
        r#"sources = ["kernels.cu"]
        buffers.x = {{ type = "f32", shape = [4], fill = 1 }}
        buffers.y = {{ type = "f32", shape = [4] }}
        graphs.main = [{steps}]"#
    ))
}

#[test]
fn expressions_follow_c() {
    let cases = [
        ("1 + 2 * 3 - 4", 3.0),
        ("(1 + 2) * -3", -9.0),
        ("-7 / 2", -3.0),
        ("-7 % 2", -1.0),
        ("7 / 2.0", 3.5),
        ("24 / 4 / 2 - 1 - 1", 1.0),
        ("min(4, 2, 3) + max(.5, 25e-2)", 2.5),
        ("sqrt(2) * pi", std::f64::consts::SQRT_2 * std::f64::consts::PI),
        ("0x1e+1_000", 1030.0),
    ];
    let fill = |(at, (text, _)): (usize, &(&str, f64))| format!("{{ fill = '{text}', to = 'x[{at}]' }},");
    let steps: String = cases.iter().enumerate().map(fill).collect();
    let plan = format!("buffers.x = {{ type = 'f64', shape = {} }}\ngraphs.main = [{steps}]", cases.len());
    assert_eq!(Folder::new(&plan).result("x", ""), cases.map(|(_, value)| value));
}

#[test]
fn constants_come_in_any_order_and_keep_their_kind_when_set() {
    let folder = Folder::new(
        "constants = { a = 'n / 2 + 1 / dx', n = 5, dx = 0.5 }
        buffers.x = { type = 'f64', shape = [], fill = 'a' }
        graphs.main = []",
    );
    assert_eq!(folder.result("x", ""), [4.0]);
    assert_eq!(folder.result("x", "--set dx=4"), [2.25]);
    assert_eq!(folder.result("x", "--set n=1.1e1"), [7.0]);
    assert_eq!(folder.result("x", "--set dx=0 --set dx=n-1 --set n=9"), [4.125]);
}

#[test]
fn a_long_chain_of_constants_needs_no_deep_stack() {
    let chain: String = (0..30_000).map(|link| format!("c{link} = 'c{} + 1'\n", link + 1)).collect();
    let rest = "buffers.x = { type = 'i32', shape = 1, fill = 'c0' }\ngraphs.main = []";
    assert_eq!(Folder::new(&format!("{rest}\n[constants]\nc30000 = 0\n{chain}")).result("x", ""), [30_000.0]);
}

#[test]
fn indices_reach_into_named_graphs() {
    let folder = Folder::new(
        "buffers.x = { type = 'i32', shape = [3, 3], fill = -1 }
        graphs.main = [{ repeat = 3, as = 'row', do = [{ repeat = 'row + 1', do = [{ do = 'cell' }] }] }]
        graphs.cell = [{ fill = '10 * row + $step', to = 'x[row, $step]' }]",
    );
    for mode in ["plain", "graph", "auto"] {
        assert_eq!(
            folder.result("x", &format!("--mode {mode}")),
            [0, -1, -1, 10, 11, -1, 20, 21, 22].map(f64::from)
        );
    }
}

#[test]
fn slices_are_as_in_numpy() {
    let folder = Folder::new(
        "buffers.x = { type = 'u8', shape = [4, 2] }
        graphs.main = [
          { fill = 1, to = 'x[1:, :]' },
          { fill = 2, to = 'x[2][1:]' },
          { fill = 3, to = 'x[0, :1]' },
          { copy = 'x[:1]', to = 'x[3]' },
        ]",
    );
    assert_eq!(folder.result("x", ""), [3, 0, 1, 1, 1, 2, 3, 0].map(f64::from));
}

#[test]
fn arguments_may_be_slices_structs_booleans_and_typed_numbers() {
    let folder = with_steps(
        "{ launch = 'scale', grid = 1, block = 3, args = [['x[1:]', 2.5, true]] },
         { launch = 'add', threads = 4, block = 4, args = ['x', 'y', { f32 = '1 + 1' }], effects = ['read', 'write'] },
         { launch = 'reverse', grid = [1], block = [4], shared = '4 * 4', args = ['y'] }",
    );
    assert_eq!(folder.result("y", ""), [-0.5, -0.5, -0.5, 3.0]);
}

#[test]
fn copies_and_fills_reach_module_variables() {
    let folder = with_steps(
        "{ copy = 'x', to = 'table' },
         { fill = { f32 = 5 }, to = 'table[1:3]' },
         { copy = 'y[0]', to = 'table[2]' },
         { fill = -2, to = 'offset' },
         { launch = 'look_up', grid = 1, block = 4, args = ['y'] },
         { copy = 'table', to = 'x' }",
    );
    assert_eq!(folder.result("y", ""), [-1.0, 3.0, -2.0, -1.0]);
    assert_eq!(folder.result("x", ""), [1.0, 5.0, 0.0, 1.0]);
}

#[test]
fn kernels_and_instances_are_found_in_any_source() {
    let folder = with_steps(
        "{ fill = 10, to = 'offset' },
         { launch = 'put<7>', grid = 1, block = 1, args = ['y'] },
         { launch = 'other<float>', grid = 1, block = 1, args = ['y[1]'] }",
    );
    folder.write("other.cu", "template <class T> __global__ void other(T* y) { *y = 3; }");
    folder.write("plan.toml", folder.read("plan.toml").replace("sources = [", "sources = ['other.cu', "));
    assert_eq!(folder.result("y", ""), [17.0, 3.0, 0.0, 0.0]);
}

#[test]
fn temporaries_and_pinned_buffers_carry_values() {
    let folder = Folder::new(
        "buffers.host = { type = 'i16', shape = 2, pinned = true, fill = -7 }
        buffers.scratch = { type = 'i16', shape = 2, temporary = true }
        buffers.x = { type = 'i16', shape = 2 }
        graphs.main = [{ copy = 'host', to = 'scratch' }, { copy = 'scratch', to = 'x' }]",
    );
    assert_eq!(folder.result("x", ""), [-7.0; 2]);
    folder.call("run --output scratch=out").ends(2, &["`scratch` is temporary"]);
    folder.call("run --input scratch=in").ends(2, &["`scratch` is temporary"]);
}

/// The values come from an independent program that follows docs/plans.md.
#[test]
fn random_contents_never_change() {
    let folder = Folder::new(
        "buffers.x = { type = 'f64', shape = 2, random = [-1, 3] }
        buffers.dice = { type = 'u8', shape = 12, random = [1, 6] }
        buffers.wide = { type = 'u64', shape = 1, random = [0, '0xffffffffffffffff'] }
        graphs.main = []",
    );
    assert_eq!(folder.result("x", ""), [-0.19516686262582228, 2.234107049936278]);
    assert_eq!(folder.result("dice", ""), [2, 3, 3, 5, 1, 6, 6, 2, 1, 6, 6, 1].map(f64::from));
    assert_eq!(folder.call("run --output wide=/dev/stdout").stdout, "13739771426972311481\n");
}

#[test]
fn files_are_read_and_written_in_the_order_of_file_axes() {
    let folder = Folder::new(
        "buffers.x = { type = 'f32', shape = [2, 3], file_axes = [1, 0], file = 'x.txt' }
        buffers.flat = { type = 'f32', shape = 6 }
        graphs.main = [{ copy = 'x', to = 'flat' }]",
    );
    folder.write("x.txt", "A title\n1 4\n2 5\n3 6\n");
    assert_eq!(folder.result("flat", ""), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
    folder.call("run --output x=x.npy").ends(0, &["note: x.txt"]);
    std::fs::remove_file(folder.path("x.txt")).unwrap();
    assert_eq!(folder.result("x", "--input x=x.npy"), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
}

#[test]
fn a_plan_from_windows_runs_from_any_folder() {
    let folder = Folder::new("");
    let plan =
        COUNTER.replace("[\"kernels.cu\"]", "['my code/a b.cu']\noptions = ['-Imy headers', '-DTIMES=2']");
    folder.write("a folder/my plan.toml", format!("\u{feff}{}", plan.replace('\n', "\r\n")));
    folder.write("a folder/my headers/times.h", "#define SCALED(a) (TIMES * a)\r\n");
    folder.write(
        "a folder/my code/a b.cu",
        "\u{feff}#include <times.h>\r\n__global__ void add(float* x, float* y, float a) { y[threadIdx.x] = *x + SCALED(a); }",
    );
    for (directory, path) in
        [("", "a folder/my plan.toml"), ("a folder", "my plan.toml"), ("a folder/my code", "../my plan.toml")]
    {
        let mut command = folder.bare("run --device cpu --output x=/dev/stdout");
        assert_eq!(Outcome::of(command.current_dir(folder.path(directory)).arg(path)).values(), [24.0; 2]);
    }
}

#[test]
fn every_example_passes_its_check() {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let files = examples
        .flat_map(|example| std::fs::read_dir(example.unwrap().path()).unwrap())
        .map(|file| file.unwrap().path());
    let plans: Vec<_> =
        files.filter(|file| file.extension().is_some_and(|ending| ending == "toml")).collect();
    assert!(plans.len() >= 11);
    for plan in plans {
        let folder = Folder::new("");
        let steps =
            if std::fs::read_to_string(&plan).unwrap().contains("\nsteps =") { " --set steps=7" } else { "" };
        let outcome =
            Outcome::of(folder.bare(&format!("check --json --device cpu --set n=8{steps}")).arg(plan));
        assert_eq!(outcome.ends(0, &[]).json()["verdict"], "same");
    }
}

#[test]
fn shifts_and_powers_work_on_constants_and_indices() {
    let plan = |steps: &str| {
        Folder::new(&format!("buffers.x = {{ type = 'f64', shape = [4] }}\ngraphs.main = [{steps}]"))
    };
    let constants = plan(
        "{ fill = '1 << 2 + 1', to = 'x[0]' }, { fill = '-7 >> 1', to = 'x[1]' },
         { fill = 'pow(3, 4) / 2', to = 'x[2]' }, { fill = 'pow(2, -2) + pow(9, 0.5)', to = 'x[3]' }",
    );
    assert_eq!(constants.result("x", ""), [8.0, -4.0, 40.0, 3.25]);
    constants.call("save -o saved.glaunch").ends(0, &[]);

    let indices =
        plan("{ repeat = 4, as = 'i', do = [{ fill = 'pow(10, i) + (1 << i)', to = 'x[7 >> i + 1]' }] }");
    for mode in ["plain", "graph", "auto"] {
        assert_eq!(indices.result("x", &format!("--mode {mode}")), [1008.0, 12.0, 0.0, 2.0]);
    }
    indices.call("save -o saved.glaunch").ends(2, &["an archive cannot hold `<<`"]);
    for (value, cause) in
        [("1.5 << 1", "whole"), ("1 >> -1", "shift"), ("pow(-8, 0.5)", "power"), ("pow(10, 40)", "overflows")]
    {
        plan(&format!("{{ fill = '{value}', to = 'x' }}")).call("run").ends(2, &[cause]);
    }
}

#[test]
fn an_include_folder_is_beside_the_plan_or_else_the_source() {
    let folder = Folder::new(
        "sources = ['code/k.cu']\noptions = ['-Iinclude']\nbuffers.x = { type = 'i32', shape = [1] }
         graphs.main = [{ launch = 'k', grid = 1, block = 1, args = ['x'] }]",
    );
    folder.write("code/k.cu", "#include <value.h>\n__global__ void k(int* x) { *x = VALUE; }");
    folder.write("code/include/value.h", "#define VALUE 1");
    assert_eq!(folder.result("x", ""), [1.0]);
    folder.write("include/value.h", "#define VALUE 2");
    assert_eq!(folder.result("x", ""), [2.0]);
}

#[test]
fn a_grid_may_use_loop_indices() {
    let folder = with_steps(
        "{ repeat = 4, as = 'k', do = [
            { launch = 'mark', grid = '4 - k', block = 1, args = ['y'] },
            { launch = 'mark', threads = ['$step + 1', 1], block = 2, args = ['x'] },
        ] }",
    );
    folder.write(
        "kernels.cu",
        "__global__ void mark(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }",
    );
    assert_eq!(folder.result("y", "--batch 2"), [4.0, 3.0, 2.0, 1.0]);
    assert_eq!(folder.result("x", ""), [5.0, 5.0, 3.0, 3.0]);
}

#[test]
fn what_cannot_follow_an_index_says_so() {
    let folder = |shape: &str| {
        with_steps(&format!("{{ repeat = 3, as = 'k', do = [{{ launch = 'greet', {shape} }}] }}"))
    };
    folder("grid = 1, block = '8 >> k'").call("run").ends(2, &["a loop's index cannot stand here"]);
    folder("grid = 'pow(3, 1 - k)', block = 1").call("run").ends(2, &["a whole number from 1 to 2147483647"]);
}

#[test]
fn a_fill_may_be_true_or_false() {
    let plan = "buffers.x = { type = 'u8', shape = [3], fill = true }\ngraphs.main = [{ fill = false, to = 'x[1]' }]";
    assert_eq!(Folder::new(plan).result("x", ""), [1.0, 0.0, 1.0]);
}
