//! Prints a line for each public item in the rustdoc JSON file that is its argument.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: list-rust-api FILE.json")?;
    // Blanket implementations come from other crates, and follow from the implementations that are listed.
    let api = public_api::Builder::from_rustdoc_json(path).omit_blanket_impls(true).build()?;
    api.items().for_each(|item| println!("{item}"));
    Ok(())
}
