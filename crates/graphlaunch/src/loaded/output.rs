//! The steps `print` and `save`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use graphlaunch_arrays::Layout;
use graphlaunch_ir::{Expr, Number, ScalarType, Site};

use crate::buffer::Part;
use crate::resources::OutputStep;
use crate::{Error, Graph, Result, Untyped, Uses, View};

/// The most elements that a `print` shows.
const MAX_PRINTED: usize = 1000;

/// Whether a plan's output is muted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Output(Arc<AtomicBool>);

/// A path that may change from pass to pass.
pub(crate) struct File {
    /// Without one, nothing is written.
    pub directory: Option<PathBuf>,
    /// The literal text around the numbers, so there is one more of these than there are numbers.
    pub texts: Vec<String>,
    pub numbers: Vec<Expr>,
}

impl File {
    fn path(&self, numbers: &[Number]) -> Option<PathBuf> {
        let numbers = numbers.iter().map(Number::to_string).chain([String::new()]);
        let name: String =
            self.texts.iter().zip(numbers).map(|(text, number)| text.clone() + &number).collect();
        Some(self.directory.as_ref()?.join(name))
    }
}

/// The shortest text that reads back as the element.
fn show(bytes: &[u8], ty: ScalarType) -> String {
    match Number::from_bytes(bytes, ty) {
        Number::Real(real) if ty != ScalarType::F64 => format!("{:?}", real as f32),
        number => number.to_string(),
    }
}

impl Output {
    pub fn mute(&self, muted: bool) {
        self.0.store(muted, Relaxed);
    }

    pub fn print(&self, graph: &mut Graph, site: Site, part: Part, label: &str) -> Result<()> {
        let origin = OutputStep::Print { label: label.into() };
        let (muted, label, ty) = (self.0.clone(), graphlaunch_names::printable(label), part.allocation.ty);
        graph.host_at(site, &Uses::new().reads(&View::<Untyped>::of(part)), move |scope| {
            let bytes = scope.0.download::<u8>(0)?;
            if !muted.load(Relaxed) {
                let shown: Vec<String> =
                    bytes.chunks(ty.size()).take(MAX_PRINTED).map(|bytes| show(bytes, ty)).collect();
                let more = (bytes.len() / ty.size())
                    .checked_sub(MAX_PRINTED + 1)
                    .map(|more| format!(" and {} more", more + 1));
                // A closed output pipe must not fail the run.
                let _ =
                    writeln!(std::io::stdout(), "{label} = {}{}", shown.join(" "), more.unwrap_or_default());
            }
            Ok(())
        })?;
        graph.mark_as_output(origin);
        Ok(())
    }

    pub fn save(
        &self,
        graph: &mut Graph,
        site: Site,
        part: Part,
        file_axes: Option<&[usize]>,
        file: File,
    ) -> Result<()> {
        let first: Vec<Number> = file
            .numbers
            .iter()
            .map(|number| number.eval(&|_| Some(Number::Int(0))).unwrap_or(Number::Int(0)))
            .collect();
        file.path(&first)
            .map_or(Ok(()), graphlaunch_arrays::check_writable)
            .map_err(|error| Error::input(format!("{site}: save: {error}")))?;
        let (muted, ty, shape, file_axes) =
            (self.0.clone(), part.allocation.ty, part.shape.clone(), file_axes.map(Vec::from));
        let origin = OutputStep::Save {
            texts: file.texts.clone(),
            shape: shape.clone(),
            file_axes: file_axes.clone(),
        };
        let mut uses = Uses::new().reads(&View::<Untyped>::of(part));
        uses.values.clone_from(&file.numbers);
        graph.host_at(site, &uses, move |scope| {
            let bytes = scope.0.download::<u8>(0)?;
            let layout = Layout {
                ty,
                shape: shape.clone().unwrap_or_else(|| vec![bytes.len() / ty.size()]),
                file_axes: file_axes.clone(),
            };
            let path = file.path(&scope.0.resolved.values).filter(|_| !muted.load(Relaxed));
            path.map_or(Ok(()), |path| graphlaunch_arrays::write(path, &layout, &bytes).map_err(Error::other))
        })?;
        graph.mark_as_output(origin);
        Ok(())
    }
}
