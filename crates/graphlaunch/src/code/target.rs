//! The `.version` and `.target` lines that start a PTX module.

use std::ops::Range;

use graphlaunch_model::DeviceProfile;

/// What a module asks of the driver and the GPU.
pub(crate) struct Target {
    pub architecture: u32,
    /// Where `sm_75`, or the like, stands.
    span: Range<usize>,
}

/// The first word after `directive`, which starts a line.
fn word_after(ptx: &str, directive: &str) -> Option<Range<usize>> {
    let starts_line = |(at, _): &(usize, &str)| {
        let before = ptx[..*at].trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with('\n')
    };
    let rest = ptx[ptx.match_indices(directive).find(starts_line)?.0 + directive.len()..].trim_start();
    let start = ptx.len() - rest.len();
    Some(start..start + rest.find(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c))?)
}

/// The newest PTX that a driver for this CUDA version is known to read.
fn newest_version(driver: u32) -> (u32, u32) {
    match (driver / 1000, driver % 1000 / 10) {
        (12, minor @ 6..) => (8, minor - 1),
        (major, minor) => (major.saturating_sub(4), minor),
    }
}

impl Target {
    pub fn of(ptx: &str) -> Option<Self> {
        let span = word_after(ptx, ".target")?;
        let number = ptx[span.clone()].strip_prefix("sm_")?.trim_end_matches(char::is_alphabetic);
        Some(Self { architecture: number.parse().ok()?, span })
    }

    /// The text before and after the target, to tell whether two modules differ in more than that.
    pub fn strip(ptx: &str) -> (&str, &str) {
        Self::of(ptx).map_or((ptx, ""), |target| (&ptx[..target.span.start], &ptx[target.span.end..]))
    }

    /// `ptx` with its `.version` lowered to one that the device's driver accepts. A compiler writes its own
    /// version even if the code needs less. The driver still refuses any instruction that it does not know.
    pub fn fit(mut ptx: String, device: &DeviceProfile) -> String {
        let stated = word_after(&ptx, ".version").and_then(|span| {
            let (major, minor) = ptx[span.clone()].split_once('.')?;
            Some(((major.parse().ok()?, minor.parse().ok()?), span))
        });
        if let Some(((version, span), newest)) = stated.zip(device.driver_version.map(newest_version))
            && version > newest
        {
            ptx.replace_range(span, &format!("{}.{}", newest.0, newest.1));
        }
        ptx
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_that_is_too_new_is_lowered() {
        let ptx = |version: &str| format!("// .version 1.0\n.version {version}\n.target sm_90a, debug\n");
        for (driver, fitted) in
            [(12_040, "8.4"), (12_060, "8.5"), (12_080, "8.7"), (13_000, "9.0"), (13_010, "9.0")]
        {
            let device = DeviceProfile { driver_version: Some(driver), ..DeviceProfile::simulator() };
            assert_eq!(Target::fit(ptx("9.0"), &device), ptx(fitted));
        }
        assert_eq!(Target::of(&ptx("9.0")).unwrap().architecture, 90);
    }
}
