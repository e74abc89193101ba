//! Symbolizes locations from the modules' ELF files and debug information.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use jmalloc_format::records::Record;

use super::stacks::{Location, Module, Stacks, Symbol};
use crate::recording::{Recording, SYMBOL_STREAM, writer::Writer};
use crate::text::format_path;

/// Modules in these directories seldom change and are slow to symbolize, so that is deferred until a report
/// needs them. Other modules may be rebuilt at any time.
const SYSTEM_DIRECTORIES: [&str; 5] = ["/usr", "/lib", "/lib64", "/bin", "/sbin"];

/// The C++ demangler also accepts bare types, and would turn a C function named `f` into `float`.
fn demangle(symbol: &str) -> String {
    if !symbol.starts_with('_') {
        return symbol.into();
    }
    if let Ok(rust_name) = rustc_demangle::try_demangle(symbol) {
        return format!("{rust_name:#}");
    }
    let cxx_name = cpp_demangle::Symbol::new(symbol).ok().and_then(|parsed| parsed.demangle().ok());
    cxx_name.unwrap_or_else(|| symbol.into())
}

fn make_symbol(function: &str, code_info: Option<&CodeInfo>) -> Symbol {
    let file = code_info.map_or(String::new(), |code_info| code_info.to_path().to_string_lossy().into());
    let line = code_info.and_then(|code_info| code_info.line).unwrap_or(0);
    Symbol { function: demangle(function), file, line: line.into() }
}

fn convert_inline_chain(symbol: &Sym) -> Vec<Symbol> {
    let inlined =
        symbol.inlined.iter().rev().map(|inlined| make_symbol(&inlined.name, inlined.code_info.as_ref()));
    inlined.chain([make_symbol(&symbol.name, symbol.code_info.as_deref())]).collect()
}

/// Returns the symbols at each address, or the reason why the module's file cannot be used.
fn symbolize_module(module: &Module, addresses: &[u64]) -> Result<Vec<Vec<Symbol>>, &'static str> {
    if !module.path.is_file() {
        return Err("no longer exists");
    }
    let build_id = || blazesym::helper::read_elf_build_id(&module.path).map_err(|_| "cannot be read");
    if !module.build_id.is_empty() && build_id()?.as_deref() != Some(&module.build_id) {
        return Err("has changed since it ran");
    }
    let symbolizer = Symbolizer::new();
    let symbolize = |debug_syms| {
        let source = Source::Elf(Elf { debug_syms, ..Elf::new(&module.path) });
        symbolizer.symbolize(&source, Input::VirtOffset(addresses))
    };
    let results = symbolize(true).or_else(|_| symbolize(false)).map_err(|_| "cannot be read")?;
    // In stripped code, the nearest symbol is meaningless if it has no size.
    let is_reliable = |symbol: &&Sym| symbol.size.is_some_and(|size| size > 0) || symbol.code_info.is_some();
    let symbols = results.iter().map(|result| result.as_sym().filter(is_reliable));
    Ok(symbols.map(|symbol| symbol.map_or(Vec::new(), convert_inline_chain)).collect())
}

/// Symbolizes those of `locations` that have no symbols yet. Returns a warning for each unusable module.
pub fn symbolize_locations(stacks: &mut Stacks, locations: BTreeSet<u32>) -> Vec<String> {
    let mut by_module = vec![Vec::new(); stacks.modules.len()];
    for id in locations.into_iter().filter(|id| !stacks.symbols.contains_key(id)) {
        let Location { module, address } = stacks.locations[id as usize];
        by_module[module as usize].push((id, address));
    }
    let mut warnings = Vec::new();
    for (module, locations) in stacks.modules.iter().zip(by_module) {
        if locations.is_empty() || !module.path.is_absolute() {
            continue;
        }
        let (ids, addresses): (Vec<u32>, Vec<u64>) = locations.into_iter().unzip();
        let path = format_path(&module.path);
        match symbolize_module(module, &addresses) {
            Ok(symbols) => stacks.symbols.extend(ids.into_iter().zip(symbols)),
            Err(reason) => warnings.push(format!("no symbols for {path}, which {reason}")),
        }
    }
    warnings
}

/// Appends the symbols of non-system modules to a recording, so that it stays readable after a rebuild.
pub fn embed_symbols(recording: &Recording, writer: &Writer) -> Result<()> {
    let mut stacks = Stacks::default();
    for process in recording.process_numbers() {
        for id in recording.streams_of(process).filter(|id| id.stream % 2 == 1) {
            stacks.read_definitions(recording.cursor(id))?;
        }
    }
    let mut locations = stacks.used_locations();
    locations.retain(|&id| {
        let module = &stacks.modules[stacks.locations[id as usize].module as usize];
        !SYSTEM_DIRECTORIES.iter().any(|directory| module.path.starts_with(directory))
    });
    symbolize_locations(&mut stacks, locations);
    if stacks.symbols.is_empty() {
        return Ok(());
    }
    let mut records = Vec::new();
    for Module { path, build_id } in stacks.modules.iter().skip(1) {
        records.push(Record::Module { path: path.as_os_str().as_bytes(), build_id });
    }
    for (&id, symbols) in &stacks.symbols {
        let Location { module, address } = stacks.locations[id as usize];
        records.push(Record::Location { module: module.into(), address });
        for Symbol { function, file, line } in symbols {
            let (function, file) = (function.as_bytes(), file.as_bytes());
            records.push(Record::Symbol { function, file, line: *line });
        }
        if symbols.is_empty() {
            records.push(Record::Symbol { function: b"", file: b"", line: 0 });
        }
    }
    writer.append_stream(SYMBOL_STREAM, &records)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mangled_names_are_demangled() {
        let unmangled = ["f", "i", "Pc", "RNvC1a1b", "_start"];
        assert_eq!(unmangled.map(demangle), unmangled);
        let mangled = ["_Z1fi", "_RNvC1a1b", "_ZN1a1b17h0123456789abcdefE"];
        assert_eq!(mangled.map(demangle), ["f(int)", "a::b", "a::b"]);
    }
}
