//! Which graph a call runs: the variant of an entry that has the shapes of the call's inputs.

use graphlaunch_names::suggest;

use crate::manifest::{Manifest, Name};

/// What the graph of a file without entries is called.
pub const MAIN: &str = "main";

/// One of an entry's graphs, with the buffers that its callers know.
#[derive(Clone, Copy)]
pub struct Variant<'a> {
    /// Its place among all the variants of the file.
    pub position: usize,
    /// The name of its entry.
    pub entry: &'a str,
    /// Its steps, in the manifest's `graphs`.
    pub graph: usize,
    own: &'a [Name],
    manifest: &'a Manifest,
}

/// An input's name, and its shape if that is known.
pub type Given<'a> = (&'a str, Option<&'a [usize]>);

impl<'a> Variant<'a> {
    /// Its own buffers, and then those that all entries share.
    pub fn names(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.own.iter().chain(&self.manifest.names)
    }

    /// The buffer that a call may fill under `name`: one of its inputs, or a shared buffer.
    pub fn fillable(&self, name: &str) -> Option<&'a Name> {
        self.own.iter().filter(|own| own.input).chain(&self.manifest.names).find(|own| &*own.name == name)
    }

    /// Its outputs or, if none is marked, all its buffers.
    pub fn results(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        let has_outputs = self.names().any(|name| name.output);
        self.names().filter(move |name| name.output || !has_outputs)
    }

    /// Such as `ids: i64[1, 16], mask: u8[1, 16]`.
    pub(crate) fn describe(&self, wanted: fn(&Name) -> bool) -> String {
        let names = self.names().filter(|name| wanted(name)).map(|name| self.manifest.describe(name));
        names.collect::<Vec<_>>().join(", ")
    }

    /// A warning for each marked input that is not among those `given`.
    pub fn left_out(&self, given: &[Given<'_>]) -> Vec<String> {
        let is_given = |input: &Name| given.iter().any(|(name, _)| *name == &*input.name);
        let warning = |input: &Name| {
            format!("the input `{}` was not given, so it holds what was saved or last put there", input.name)
        };
        self.names().filter(|name| name.input && !is_given(name)).map(warning).collect()
    }

    /// A warning for each marked input that is `given` with as many elements, but in another shape.
    pub fn reshaped(&self, given: &[Given<'_>]) -> Vec<String> {
        let warning = |(name, shape): &Given<'_>| {
            let (Name { shape: own, .. }, shape) = (self.fillable(name).filter(|own| own.input)?, (*shape)?);
            (own != shape && count(own) == count(shape))
                .then(|| format!("the input `{name}` has the shape {own:?}, but was given as {shape:?}"))
        };
        given.iter().filter_map(warning).collect()
    }

    /// How far it is from what was `given`, if it can take that at all. The least is the best.
    fn distance(&self, given: &[Given<'_>]) -> Option<(usize, usize)> {
        let takes = |(name, shape): &Given<'_>| {
            self.fillable(name).is_some_and(|own| shape.is_none_or(|shape| can_only_mean(shape, &own.shape)))
        };
        given.iter().all(takes).then(|| (self.reshaped(given).len(), self.left_out(given).len()))
    }
}

fn count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, extent| count.checked_mul(*extent))
}

/// Whether `given` is `own` flattened, or `own` but for axes of one element. Any other shape with the same count is
/// more likely one that the file lacks, such as two sequences of 32 for one of 64.
fn can_only_mean(given: &[usize], own: &[usize]) -> bool {
    let long_axes = |shape: &[usize]| shape.iter().copied().filter(|extent| *extent != 1).collect::<Vec<_>>();
    // A column is not a row, so shapes of one rank never stand for each other.
    let is_padded = || given.len() != own.len() && long_axes(given) == long_axes(own);
    given == own || given.len() <= 1 && count(given) == count(own) || is_padded()
}

impl Manifest {
    /// Every variant of every entry, in order. A file without entries has one, called [`MAIN`].
    pub fn variants(&self) -> impl Iterator<Item = Variant<'_>> {
        let named = self.entries.iter().flat_map(|entry| {
            entry.variants.iter().map(move |variant| (&*entry.name, variant.graph, &*variant.names))
        });
        let all = self.main.map(|graph| (MAIN, graph, &[][..])).into_iter().chain(named).enumerate();
        all.map(|(position, (entry, graph, own))| Variant { position, entry, graph, own, manifest: self })
    }

    /// The entries' names, in order.
    pub fn entry_names(&self) -> impl Iterator<Item = &str> {
        self.main.map(|_| MAIN).into_iter().chain(self.entries.iter().map(|entry| &*entry.name))
    }

    /// Such as `ids: i64[1, 16]`.
    pub(crate) fn describe(&self, name: &Name) -> String {
        format!("{}: {}{:?}", name.name, self.buffers[name.buffer].ty.0, name.shape)
    }

    /// The variants of one entry.
    pub fn variants_of(&self, entry: &str) -> Result<Vec<Variant<'_>>, String> {
        let variants: Vec<_> = self.variants().filter(|variant| variant.entry == entry).collect();
        if variants.is_empty() {
            return Err(format!("it has no entry `{entry}`; {}", suggest(entry, self.entry_names())));
        }
        Ok(variants)
    }

    /// The variant of `entry` for the inputs that are `given`. An error lists the shapes that there are.
    pub fn choose(&self, entry: &str, given: &[Given<'_>]) -> Result<Variant<'_>, String> {
        let variants = self.variants_of(entry)?;
        for (position, (name, _)) in given.iter().enumerate() {
            if given[..position].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("the input `{name}` of `{entry}` is given twice"));
            }
            if variants.iter().all(|variant| variant.fillable(name).is_none()) {
                let inputs = variants.iter().flat_map(Variant::names).filter(|own| own.input);
                let known = suggest(name, inputs.map(|own| &*own.name));
                return Err(format!("`{entry}` has no input `{name}`; {known}"));
            }
        }
        let distances: Vec<_> = variants.iter().map(|variant| variant.distance(given)).collect();
        let least = distances.iter().flatten().min().copied();
        let mut best =
            variants.iter().zip(&distances).filter(|(_, distance)| least.is_some() && **distance == least);
        let fault = match (best.next(), best.next()) {
            (Some((variant, _)), None) => return Ok(*variant),
            (Some(_), Some(_)) => "several graphs",
            (None, _) => "no graph",
        };
        let asked = given.iter().map(|(name, shape)| match shape {
            Some(shape) => format!("{name} {shape:?}"),
            None => format!("{name} of no stated shape"),
        });
        let asked = if given.is_empty() {
            "a call without inputs".into()
        } else {
            asked.collect::<Vec<_>>().join(", ")
        };
        let known: String =
            variants.iter().map(|variant| format!("\n  {}", variant.describe(|name| name.input))).collect();
        Err(format!("`{entry}` has {fault} for {asked}; it was saved for{known}"))
    }
}
