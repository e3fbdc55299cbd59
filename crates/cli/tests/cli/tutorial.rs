//! Follows docs/tutorial.md, so that its files, commands and output stay true.

use crate::{Folder, Outcome};

const PAGE: &str = include_str!("../../../../docs/tutorial.md");

/// The page's code blocks in `language`.
fn blocks(language: &str) -> Vec<&'static str> {
    PAGE.split("```").filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn folder_with(plan: &str) -> Folder {
    let folder = Folder::new(plan);
    folder.write("smooth.cu", blocks("cuda")[0]);
    folder
}

#[test]
fn each_command_prints_what_the_page_shows() {
    let (folder, transcript) = (folder_with(blocks("toml")[0]), blocks("console").concat());
    let commands: Vec<&str> = transcript.split("$ graphlaunch ").skip(1).collect();
    assert!(!commands.is_empty());
    for command in commands {
        let (words, shown) = command.split_once('\n').unwrap();
        let outcome = Outcome::of(&mut folder.bare(words)).ends(0, &[]);
        let printed = outcome.stdout + &outcome.stderr;
        // Three dots stand for whatever the page leaves out.
        let mut rest = printed.as_str();
        for part in shown.split("...").map(str::trim) {
            let Some((_, after)) = rest.split_once(part) else {
                panic!("`graphlaunch {words}` should print\n{part}\nbut printed\n{printed}")
            };
            rest = after;
        }
    }
}

#[test]
fn the_wrong_length_gives_the_error_that_the_page_shows() {
    let plan = blocks("toml")[0].replace(r#""next", "n"]"#, r#""next", "n + 1"]"#);
    folder_with(&plan).call("run").ends(1, &[blocks("text")[0]]);
}
