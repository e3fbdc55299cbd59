"""The C and C++ headers, as libclang reads them, and the library's name and exported symbols."""

import re
from collections.abc import Iterator
from pathlib import Path

from clang.cindex import Cursor, CursorKind, Diagnostic, Index, TranslationUnit

from . import Unreadable, output_of

INCLUDE = Path("crates/capi/include")


def facts(built: Path) -> set[str]:
    library = built / "deps/libgraphlaunch_c.so"
    symbols = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    names = re.findall(r"SONAME\s+(\S+)", output_of("objdump", "--private-headers", library))
    return {
        *(f"the library is {name}" for name in names),
        *(f"the library exports {name}" for name in symbols if name.startswith("graphlaunch_")),
        *(f"C: {line}" for cursor in _parse("graphlaunch.h", "c99") for line in _of_c(cursor)),
        *(f"C++: {line}" for cursor in _parse("graphlaunch.hpp", "c++11") for line in _of_cpp(cursor, "")),
    }


def _parse(name: str, standard: str) -> list[Cursor]:
    """The header's own declarations and macros."""
    path = str(INCLUDE / name)
    # libclang's package has no stddef.h of its own.
    options = [f"-std={standard}", "-isystem", output_of("cc", "-print-file-name=include").strip()]
    unit = Index.create().parse(path, options, options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD)
    if errors := [str(found) for found in unit.diagnostics if found.severity >= Diagnostic.Error]:
        raise Unreadable("\n".join(errors))
    return [cursor for cursor in unit.cursor.get_children() if str(cursor.location.file) == path]


def _words(cursor: Cursor) -> list[str]:
    return [token.spelling for token in cursor.get_tokens() if token.kind.name != "COMMENT"]


def _of_c(cursor: Cursor) -> Iterator[str]:
    name = cursor.spelling
    match cursor.kind:
        case CursorKind.MACRO_DEFINITION:
            yield " ".join(["#define", *_words(cursor)])
        case CursorKind.FUNCTION_DECL:
            yield f"{name} is {cursor.type.spelling}"
        case CursorKind.TYPEDEF_DECL:
            yield f"typedef {name} is {cursor.underlying_typedef_type.spelling}"
        case CursorKind.ENUM_DECL:
            yield f"enum {name} has {cursor.type.get_size()} bytes"
            yield from (f"enum {name} has {one.spelling} = {one.enum_value}" for one in cursor.get_children())
        case CursorKind.STRUCT_DECL if cursor.is_definition():
            fields = list(cursor.type.get_fields())
            for field in fields:
                offset = field.get_field_offsetof() // 8
                yield f"struct {name} has {field.type.spelling} {field.spelling} at byte {offset}"
            yield f"struct {name} is aligned to {cursor.type.get_align()}"
            # A struct that starts with its own size may grow at its end.
            if fields[0].spelling != "size":
                yield f"struct {name} has {cursor.type.get_size()} bytes"


def _default(cursor: Cursor) -> str:
    words = _words(cursor)
    return " = " + "".join(words[words.index("=") + 1 :]) if "=" in words else ""


def _of_cpp(cursor: Cursor, scope: str) -> Iterator[str]:
    name, children = scope + cursor.spelling, list(cursor.get_children())
    if cursor.spelling == "detail" or cursor.access_specifier.name in ("PRIVATE", "PROTECTED"):
        return
    match cursor.kind:
        case CursorKind.NAMESPACE | CursorKind.STRUCT_DECL | CursorKind.CLASS_DECL:
            # Braces fill the fields in their order.
            for number, field in enumerate(child for child in children if child.kind == CursorKind.FIELD_DECL):
                yield f"{name} has {field.type.spelling} {field.spelling}{_default(field)} as field {number}"
            for child in children:
                yield from _of_cpp(child, f"{name}::")
        case CursorKind.CXX_BASE_SPECIFIER:
            yield f"{scope.removesuffix('::')} derives from {cursor.type.spelling}"
        case CursorKind.FUNCTION_DECL | CursorKind.FUNCTION_TEMPLATE | CursorKind.CXX_METHOD | CursorKind.CONSTRUCTOR:
            taken = [child.type.spelling + _default(child) for child in children if child.kind == CursorKind.PARM_DECL]
            yield f"{name}({', '.join(taken)}) gives {cursor.result_type.spelling}"
