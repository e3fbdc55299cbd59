//! The checks of captured steps that need no device.

use graphlaunch_ir::captured::PAGE;
use graphlaunch_ir::{Attribute, Setting, reach};

use super::stored::{Captured, Captures, Contents, Launch, Pitched, Place, Work};
use crate::container::CodeKind;
use crate::verify::{Verifier, entry, require};

type Checked<T = ()> = Result<T, String>;

/// The most bytes of private memory, and the most addresses that it may be spread over.
const MAX_BYTES: u64 = 1 << 40;
const MAX_SPREAD: u64 = 1 << 44;
const MAX_ARGUMENTS: usize = 32_764;

impl Captures {
    pub(crate) fn verify(&self, verifier: &Verifier<'_>) -> Checked {
        self.cubins.iter().try_for_each(|cubin| verifier.code(CodeKind::Cubin, cubin))?;
        for kernel in &self.kernels {
            entry(&self.cubins, kernel.cubin, "cubin")?;
            let unknown = kernel.settings.keys().find(|id| Setting::from_id(**id).is_none());
            unknown.map_or(Ok(()), |id| Err(format!("a kernel cannot have the setting {id}")))?;
        }
        let (mut end, mut total) = (0, 0);
        for area in &self.areas {
            let is_pages = area.bytes > 0 && area.start % PAGE == 0 && area.bytes % PAGE == 0;
            require(is_pages && area.start >= end, || "the areas are not whole pages in order")?;
            (end, total) = (area.range().end, area.bytes.saturating_add(total));
            require(
                end <= MAX_SPREAD && total <= MAX_BYTES,
                || "the captures' memory passes the limit of 1 TiB",
            )?;
        }
        end = 0;
        for data in &self.data {
            require(data.at.start >= end, || "the captures' data overlaps, or is out of order")?;
            self.holds(&[], Place::Memory(data.at.start), data.at.bytes)?;
            verifier.pieces(&data.pieces, data.at.bytes)?;
            end = data.at.range().end;
        }
        for variable in &self.variables {
            entry(&self.cubins, variable.cubin, "cubin")?;
            match &variable.value {
                Contents::Initial => {}
                Contents::Pieces(pieces) => verifier.pieces(pieces, variable.bytes)?,
                Contents::Address(place) => {
                    require(variable.bytes == 8, || {
                        format!("{} has no room for an address", variable.symbol)
                    })?;
                    self.holds(&[], *place, 0)?;
                }
            }
        }
        Ok(())
    }

    /// Checks that there are `bytes` at `place`, for a step whose operands have these sizes.
    fn holds(&self, operands: &[u64], place: Place, bytes: u64) -> Checked {
        let (offset, room, what) = match place {
            Place::Operand(operand, offset) => (offset, *entry(operands, operand, "operand")?, "its operand"),
            Place::Variable(variable, offset) => {
                (offset, entry(&self.variables, variable, "variable")?.bytes, "its variable")
            }
            Place::Memory(offset) => {
                let area = self.areas[..self.areas.partition_point(|area| area.start <= offset)].last();
                (offset, area.map_or(0, |area| area.range().end), "the captures' memory")
            }
        };
        let is_inside = room > 0 && offset.checked_add(bytes).is_some_and(|end| end <= room);
        require(is_inside, || format!("{bytes} bytes at offset {offset} lie outside {what}"))
    }

    fn check_launch(&self, operands: &[u64], launch: &Launch) -> Checked {
        entry(&self.kernels, launch.kernel, "captured kernel")?;
        require(!launch.grid.contains(&0) && !launch.block.contains(&0), || "a launch has no threads")?;
        require(
            launch.arguments.0.len() <= MAX_ARGUMENTS,
            || "a launch has more arguments than a kernel can take",
        )?;
        let mut end = 0;
        for (offset, place) in &launch.pointers {
            require(*offset >= end, || "two pointers overlap, or are out of order")?;
            end = offset.saturating_add(8);
            require(end <= launch.arguments.0.len(), || format!("offset {offset} is outside the arguments"))?;
            self.holds(operands, *place, 0)?;
        }
        for (id, words) in &launch.attributes {
            // The window has a field of its own, and a node that the device can update is never saved.
            let attribute = Attribute::from_id(*id)
                .filter(|known| ![Attribute::AccessWindow, Attribute::DeviceUpdatable].contains(known));
            require(attribute.is_some() && words.len() <= 16, || {
                format!("a launch cannot have this attribute {id}")
            })?;
        }
        launch.window.iter().try_for_each(|(place, _)| self.holds(operands, *place, 0))
    }

    /// Checks the nodes of a step whose operands have these sizes.
    pub(super) fn check_nodes(&self, operands: &[u64], step: &Captured) -> Checked {
        require(!step.nodes.is_empty(), || "it has no nodes")?;
        let touches = |place, bytes: Option<u64>| {
            self.holds(operands, place, bytes.ok_or("it touches nothing, or too much")?)
        };
        for (position, node) in step.nodes.iter().enumerate() {
            let check = || {
                require(
                    node.after.iter().all(|(from, ..)| *from < position),
                    || "an edge does not lead forwards",
                )?;
                match node.work {
                    Work::Launch(ref launch) => self.check_launch(operands, launch),
                    Work::Copy { from, to, extent } => {
                        [from, to].into_iter().try_for_each(|Pitched { at, pitch, rows }| {
                            // The driver takes a pitch or a height of 0 to mean that of the copy.
                            let is_tiled = (extent[1] <= 1 && extent[2] <= 1 || pitch >= extent[0])
                                && (extent[2] <= 1 || rows >= extent[1]);
                            require(is_tiled, || "a copy's rows or layers overlap")?;
                            touches(at, reach(extent, pitch, rows))
                        })
                    }
                    Work::Fill { to, pitch, width, extent: [elements, rows], .. } => {
                        require([1, 2, 4].contains(&width), || "a fill's elements have 1, 2 or 4 bytes")?;
                        let bytes = elements.saturating_mul(width.into());
                        require(rows <= 1 || pitch >= bytes, || "a fill's rows overlap")?;
                        touches(to, reach([bytes, rows, 1], pitch, 0))
                    }
                    Work::Empty => Ok(()),
                }
            };
            check().map_err(|cause| format!("node {position}: {cause}"))?;
        }
        Ok(())
    }
}

impl Captured {
    pub(crate) fn verify(&self, verifier: &Verifier<'_>) -> Checked {
        let captures =
            verifier.manifest.captures.as_ref().ok_or("a captured step needs the key `captures`")?;
        let mut sizes = Vec::new();
        for operand in &self.operands {
            require(operand.alignment.is_power_of_two(), || "an alignment is a power of two")?;
            sizes.push(verifier.view_bytes(&operand.view)?.ok_or("an operand's length varies")?);
        }
        captures.check_nodes(&sizes, self)
    }
}
