//! Doc tests that read files outside any published crate, or that are no part of its documentation.

#[cfg(doctest)]
mod misuse;

#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../../docs/tutorial.md")]
    mod tutorial {}
    #[doc = include_str!("../../../docs/rust.md")]
    mod rust {}
    #[doc = include_str!("../../../docs/control-flow.md")]
    mod control_flow {}
    #[doc = include_str!("../../../docs/existing-code.md")]
    mod existing_code {}
    #[doc = include_str!("../../../docs/archives.md")]
    mod archives {}
    #[doc = include_str!("../../../docs/export.md")]
    mod export {}
    #[doc = include_str!("../../../docs/entries.md")]
    mod entries {}
}
