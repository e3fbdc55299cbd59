"""The API of the crate `graphlaunch`, less its hidden items, as the crate public-api lists it from rustdoc's JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import DEMANDS, Unreadable, output_of

# Users cannot rely on a trait that a type lacks, on `Drop`, or on the markers that stable Rust cannot name.
NO_PROMISE = re.compile(
    r"impl\b.* (!\w|core::ops::drop::Drop |core::marker::(Freeze|UnsafeUnpin|StructuralPartialEq) )"
)

# A constant, type or function, unless it is at the crate's root.
ASSOCIATED = re.compile(r"(#\[.*?\] )*pub (\w+ )*(const|type|fn) (?!graphlaunch::\w+(<[^<>]*>)?(\(|: | =))")


def facts(built: Path) -> set[str]:
    plain, with_cudarc = _api(built), _api(built, "--features=cudarc")
    if lost := sorted(plain - with_cudarc):
        raise Unreadable("\n    ".join(["the feature cudarc takes these away:", *lost]))
    return plain | {f"with cudarc: {line}" for line in with_cudarc - plain}


def _api(built: Path, *features: str) -> set[str]:
    rustdoc, as_json = Path(__file__).with_name("rustdoc-json"), ["-Zunstable-options", "--output-format=json"]
    path = built.parent / "doc/graphlaunch.json"
    # Cargo does not know of this file, so it might leave the other feature set's in place.
    path.unlink(missing_ok=True)
    output_of("cargo", "rustdoc", "--locked", "-p", "graphlaunch", *features, "--", *as_json, RUSTDOC=str(rustdoc))
    lines = output_of(built / "examples/list-rust-api", path).splitlines()
    crate = json.loads(path.read_text())
    leaks = [line for line in lines if re.search(r"\bgraphlaunch_\w+::", line)] + list(_internal_reexports(crate))
    if leaks:
        raise Unreadable("\n    ".join(["an internal crate would become public API; wrap its type instead:", *leaks]))
    return {*map(_normal, _promises(lines)), *_closed_sets(crate, lines)}


def _internal_reexports(crate: Any) -> Iterator[str]:
    for item in crate["index"].values():
        if use := item["inner"].get("use"):
            origin = crate["paths"].get(str(use["id"]), {}).get("path", [use["source"]])
            if origin[0].startswith("graphlaunch_"):
                yield f"pub use {'::'.join(origin)}"


def _promises(lines: list[str]) -> Iterator[str]:
    """The lines that users can rely on. The items of an `impl` follow it."""
    block = ""
    for line in lines:
        if re.match(r"(unsafe )?impl\b", line):
            block = line
            if " for " in line and not NO_PROMISE.match(line):
                yield line
        elif not ASSOCIATED.match(line):
            block = ""
            yield line
        elif " for " not in block or line.startswith("pub type "):
            # A block's bounds hold for its methods. A trait's own methods follow from the trait.
            yield f"{line} (in {block})" if re.match(r"impl<.*:.*> |.* (for|where) ", block) else line


def _normal(line: str) -> str:
    """`line` without what may change freely: private fields, and the private modules of other crates."""
    line = re.sub(r"\(_(, _)*\)$", "", line)
    line = re.sub(r"\b(core|alloc)::", "std::", line)
    return re.sub(r"\b(\w+)::(?:[a-z_0-9]+::)+", r"\1::", line)


def _closed_sets(crate: Any, lines: list[str]) -> Iterator[str]:
    """What users' code must list in full, so that an addition breaks it."""
    # The index has hidden items too.
    listed = re.findall(r"^pub (?:enum|struct|trait) graphlaunch::(\w+)", "\n".join(lines), re.M)
    for item in crate["index"].values():
        if item["crate_id"] != 0 or item["name"] not in listed or "non_exhaustive" in item["attrs"]:
            continue
        match item["inner"]:
            case {"enum": {"variants": members, "has_stripped_variants": False}}:
                owner = "a match on"
            case {"struct": {"kind": {"plain": {"fields": members, "has_stripped_fields": False}}}}:
                owner = "a literal of"
            case {"trait": {"items": members}}:
                owner = "an implementation of"
            case _:
                continue
        yield (owner := f"{owner} graphlaunch::{item['name']}")
        for member in (crate["index"][str(number)] for number in members):
            if not member["inner"].get("function", {}).get("has_body"):
                yield owner + DEMANDS + member["name"]
