//! What an archive holds, in words. It needs no device.

use std::fmt;

use graphlaunch_ir::Number;
use serde_json::json;

use super::container::CodeKind;
use super::manifest::{Image, Manifest, MemoryKind, Name};

/// The most entries of one kind that are listed.
const MAX_LISTED: usize = 24;

fn list(f: &mut fmt::Formatter<'_>, heading: &str, lines: impl IntoIterator<Item = String>) -> fmt::Result {
    let mut lines = lines.into_iter();
    for (position, line) in lines.by_ref().take(MAX_LISTED).enumerate() {
        writeln!(f, "{:12}{line}", if position == 0 { heading } else { "" })?;
    }
    match lines.count() {
        0 => Ok(()),
        more => writeln!(f, "{:12}and {more} more", ""),
    }
}

fn describe(image: &Image) -> String {
    match image.kind {
        CodeKind::Ptx => format!("PTX for sm_{}", image.architecture),
        CodeKind::Cubin => format!("a cubin, tied to sm_{}", image.architecture),
    }
}

/// An archive as `show` describes it.
pub struct Summary<'a> {
    /// What messages call the file.
    pub name: &'a str,
    /// Its verified manifest.
    pub manifest: &'a Manifest,
    /// The present value of each parameter.
    pub values: &'a [Number],
}

impl Summary<'_> {
    /// The part of the summary that programs can rely on. docs/show.md promises these keys.
    pub fn to_json(&self) -> serde_json::Value {
        let manifest = self.manifest;
        let buffer = |Name { name, buffer, shape, input, output, .. }: &Name| {
            let ty = manifest.buffers[*buffer].ty;
            json!({ "name": name, "type": ty, "shape": shape, "input": input, "output": output })
        };
        let entries = manifest.entries.iter().map(|entry| {
            let variants =
                entry.variants.iter().map(|variant| variant.names.iter().map(buffer).collect::<Vec<_>>());
            json!({ "name": entry.name, "variants": variants.collect::<Vec<_>>() })
        });
        json!({
            "version": manifest.version,
            "buffers": manifest.names.iter().map(buffer).collect::<Vec<_>>(),
            "entries": entries.collect::<Vec<_>>(),
            "parameters": manifest.parameters.iter().map(|parameter| &parameter.name).collect::<Vec<_>>(),
            "writes": manifest.saved_files(),
        })
    }
}

/// The inputs, outputs, parameters and code, and the files that a run would write.
impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manifest = self.manifest;
        writeln!(f, "{}: format version {}, saved by {}", self.name, manifest.version, manifest.writer)?;
        let variants = manifest.variants().filter(|_| !manifest.entries.is_empty()).map(|variant| {
            let (inputs, outputs) =
                (variant.describe(|name| name.input), variant.describe(|name| name.output));
            format!("{}({inputs}) -> {outputs}", variant.entry)
        });
        list(f, "entries", variants)?;
        let names = |wanted: fn(&Name) -> bool| {
            manifest.names.iter().filter(move |name| wanted(name)).map(|name| manifest.describe(name))
        };
        list(f, "inputs", names(|name| name.input))?;
        list(f, "outputs", names(|name| name.output))?;
        list(f, "buffers", names(|name| !name.input && !name.output))?;
        let parameters = manifest.parameters.iter().zip(self.values);
        list(f, "parameters", parameters.map(|(parameter, value)| format!("{} = {value}", parameter.name)))?;
        let modules = manifest.modules.iter().map(|module| {
            format!("{}: {}", module.name, module.images.iter().map(describe).collect::<Vec<_>>().join(", "))
        });
        list(f, "code", modules)?;
        list(f, "captured", manifest.captures.iter().flat_map(|captures| captures.summary(manifest)))?;
        let tilings = manifest.generated.iter().flat_map(|generated| {
            generated.tilings.iter().map(|tiling| {
                let how = if tiling.timed { "timed on" } else { "the model's choice for" };
                format!("{}; {how} {}", tiling.name, generated.device)
            })
        });
        list(f, "tuning", tilings)?;
        list(f, "writes", manifest.saved_files())?;
        let lasting = manifest.memory.iter().filter(|memory| memory.kind != MemoryKind::Temporary);
        list(f, "memory", [format!("{} bytes in buffers", lasting.map(|memory| memory.bytes).sum::<u64>())])
    }
}
