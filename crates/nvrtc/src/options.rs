//! The user's compiler options, sorted so that NVRTC and nvcc can each be given their own spelling.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub include_dirs: Vec<PathBuf>,
    pub pre_includes: Vec<PathBuf>,
    /// `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    /// What follows `compute_`, if the user chose.
    pub architecture: Option<String>,
    /// Whether the PTX must also assemble for its architecture.
    pub assembles: bool,
    standard: Option<String>,
    /// Those that mean something to nvcc alone, and nothing to device code.
    pub host: Vec<String>,
    other: Vec<String>,
}

impl Options {
    /// Relative paths start at `directory`.
    pub fn parse(words: &[String], directory: &Path) -> Self {
        let mut options = Self::default();
        let mut words = words.iter().map(|word| word.trim()).filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            // The value may be joined to its option, follow a space or `=`, or be the next word.
            let mut value = |names: &[&str]| {
                names.iter().find_map(|name| match word.strip_prefix(name)? {
                    "" => words.next(),
                    rest if rest.starts_with(['=', ' ']) => Some(rest[1..].trim_start()),
                    rest => (name.len() == 2).then_some(rest),
                })
            };
            if let Some(dir) = value(&["-I", "--include-path", "-isystem"]) {
                options.include_dirs.push(directory.join(dir));
            } else if let Some(file) = value(&["-include", "--pre-include"]) {
                let beside = directory.join(file);
                options.pre_includes.push(if beside.is_file() { beside } else { file.into() });
            } else if let Some(define) = value(&["-D", "--define-macro"]) {
                options.defines.push(define.into());
            } else if let Some(name) = value(&["-U", "--undefine-macro"]) {
                options.defines.retain(|define| define.split(['=', '(']).next() != Some(name));
                options.other.push(format!("-U{name}"));
            } else if let Some(target) = value(&["-arch", "--gpu-architecture"]) {
                let number = target.trim_start_matches("sm_").trim_start_matches("compute_");
                options.architecture = (number != "native").then(|| number.into());
            } else if let Some(standard) = value(&["-std", "--std"]) {
                options.standard = Some(standard.into());
            } else if let Some(passed) = value(&["-Xcompiler", "--compiler-options"]) {
                options.host.push(format!("-Xcompiler={passed}"));
            } else if let Some(compiler) = value(&["-ccbin", "--compiler-bindir"]) {
                options.host.push(format!("-ccbin={compiler}"));
            } else if word == crate::MUST_ASSEMBLE {
                options.assembles = true;
            } else if !IGNORED.contains(&word) {
                options.other.push(word.into());
            }
        }
        options
    }

    /// The options that both compilers take. A `probe` needs C++17 whatever the source is written in.
    pub fn common(&self, default_architecture: u32, probe: bool) -> Vec<String> {
        let architecture = self.architecture.clone().unwrap_or_else(|| default_architecture.to_string());
        let standard = match self.standard.as_deref() {
            Some("c++03" | "c++11" | "c++14") if probe => "c++17",
            chosen => chosen.unwrap_or("c++17"),
        };
        let kind = if self.assembles && !probe { "sm" } else { "compute" };
        let mut words = vec![format!("-arch={kind}_{architecture}"), format!("-std={standard}")];
        let has_lines =
            |word: &String| matches!(&**word, "-G" | "--device-debug" | "-lineinfo" | "--generate-line-info");
        if !self.other.iter().any(has_lines) {
            words.push("-lineinfo".into());
        }
        words.extend(self.include_dirs.iter().map(|dir| format!("-I{}", dir.display())));
        words.extend(self.pre_includes.iter().map(|file| format!("--pre-include={}", file.display())));
        words.extend(self.other.iter().cloned());
        words.extend(self.defines.iter().map(|define| format!("-D{define}")));
        words
    }
}

/// Common in makefiles, refused by NVRTC, and either about host code or always on.
const IGNORED: &[&str] = &[
    "-O0",
    "-O1",
    "-O2",
    "-O3",
    "-g",
    "-m64",
    "--expt-relaxed-constexpr",
    "--expt-extended-lambda",
    "--extended-lambda",
];
