//! Runs the simulator's corpus of kernels on both devices, and compares the bits.

use graphlaunch::{Device, Graph, Result, Source};
use rand::{Rng, SeedableRng};

use crate::support::{gpu, simulator};

const WORDS: usize = 16_384;
const THREADS: usize = 512;

fn run(device: &Device, source: &Source, input: &[u32]) -> Result<Vec<(String, Vec<u32>)>> {
    let module = device.load(source.clone().option("--fmad=false"))?;
    let run_one = |name: &str| {
        let (input, output, mut graph) =
            (device.upload(input)?, device.zeros::<u32>(WORDS)?, Graph::new(device));
        launch!(graph, module.kernel(name)?.threads(THREADS).block(128).shared(4096), (&input, &output))?;
        graph.compile()?.run()?;
        Ok((name.to_owned(), output.to_vec()?))
    };
    module.kernel_names().filter(|name| !name.contains("::")).map(run_one).collect()
}

/// The absolute and relative error in the `// tolerance:` line above an approximate kernel.
fn tolerance(text: &str, kernel: &str) -> Option<(f32, f32)> {
    let before = &text[..text.find(&format!("void {kernel}(")).filter(|_| kernel.starts_with("approx_"))?];
    let mut numbers =
        before.rsplit_once("// tolerance:")?.1.split_whitespace().map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

#[test]
#[ignore = "needs a real GPU: it compares the simulator with the hardware"]
fn the_corpus_gives_the_same_bits_real_gpu() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let input: Vec<u32> = (0..WORDS).map(|_| random.random()).collect();
    let (mut kernels, mut mismatches) = (0, Vec::new());
    let paths = std::fs::read_dir("../sim/tests/kernels").unwrap().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|ending| ending == "cu")) {
        let (source, text) = (Source::file(&path).unwrap(), std::fs::read_to_string(&path).unwrap());
        for ((name, real), (_, simulated)) in
            run(&gpu(), &source, &input).unwrap().into_iter().zip(run(&simulator(), &source, &input).unwrap())
        {
            kernels += 1;
            assert!(real.iter().any(|word| *word != 0), "{name} wrote nothing");
            let close = |(absolute, relative): (f32, f32), real: f32, simulated: f32| {
                (real - simulated).abs() <= absolute + relative * real.abs()
            };
            let allowed = tolerance(&text, &name);
            let differs = |word: &usize| {
                real[*word] != simulated[*word]
                    && !allowed.is_some_and(|allowed| {
                        close(allowed, f32::from_bits(real[*word]), f32::from_bits(simulated[*word]))
                    })
            };
            for operation in 0..WORDS / THREADS {
                let words: Vec<usize> =
                    (operation * THREADS..(operation + 1) * THREADS).filter(differs).collect();
                let examples = words.iter().take(3).map(|word| {
                    format!(
                        " thread {}: GPU {:08x}, simulator {:08x};",
                        word % THREADS,
                        real[*word],
                        simulated[*word]
                    )
                });
                mismatches.extend((!words.is_empty()).then(|| {
                    format!(
                        "{name}, operation {operation}, {} threads:{}",
                        words.len(),
                        examples.collect::<String>()
                    )
                }));
            }
        }
    }
    println!("compared {kernels} kernels");
    assert!(kernels >= 25 && mismatches.is_empty(), "{}", mismatches.join("\n"));
}
