//! Symbolized stack frames.

use std::fmt::{self, Display};
use std::path::Path;

use serde::{Serialize, ser::SerializeMap};

use super::stacks::{Location, Stacks, Symbol};
use super::wrappers;
use crate::text;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    symbol: Option<&'a Symbol>,
    pub module: &'a Path,
    /// 0 if there is a symbol, so that the calls on one source line compare equal.
    address: u64,
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl<'a> Frame<'a> {
    /// Returns the function's name, or else the module and offset.
    pub fn function(&self) -> String {
        match (self.symbol, self.module.file_name()) {
            (Some(symbol), _) => symbol.function.clone(),
            (None, Some(module)) => format!("{}+{:#x}", module.to_string_lossy(), self.address),
            (None, None) if self.address == 0 => "(unknown)".into(),
            (None, None) => format!("{:#x}", self.address),
        }
    }

    pub fn file(&self) -> Option<&'a str> {
        self.symbol.map(|symbol| symbol.file.as_str()).filter(|file| !file.is_empty())
    }

    pub fn line(&self) -> Option<u64> {
        self.symbol.map(|symbol| symbol.line).filter(|&line| line > 0)
    }

    /// Returns the function and file name, which are stable when the program is edited and rebuilt.
    pub fn stable_key(self) -> (String, Option<String>) {
        (self.function(), self.file().map(|file| base_name(file).into()))
    }

    /// Returns true for the C library's frames that call `main` or a thread's start routine.
    pub fn is_start_up(&self) -> bool {
        let Some(Symbol { function, .. }) = self.symbol else { return false };
        function.starts_with("__libc_start_") || function == "start_thread"
    }

    /// Returns true if the frame allocates on its caller's behalf. `is_alone` means that no inlined function
    /// is known at its location. Its file may then be that of an unknown inlined function, as with split
    /// debug information, so a qualified name takes precedence over the file.
    pub fn is_allocation_wrapper(&self, is_alone: bool) -> bool {
        let function = self.symbol.map_or("", |symbol| &symbol.function);
        wrappers::is_wrapper_module(self.module)
            || wrappers::is_wrapper_function(function)
            || (self.file().is_some_and(wrappers::is_standard_library_file)
                && !(is_alone && wrappers::is_qualified(function)))
    }
}

impl Display for Frame<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&text::sanitize(&self.function()))?;
        let (Some(file), Some(line)) = (self.file(), self.line()) else { return Ok(()) };
        write!(out, " ({}:{line})", text::sanitize(base_name(file)))
    }
}

impl Serialize for Frame<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let module = (!self.module.as_os_str().is_empty()).then(|| self.module.to_string_lossy());
        let mut object = serializer.serialize_map(Some(4))?;
        object.serialize_entry("function", &self.function())?;
        object.serialize_entry("file", &self.file())?;
        object.serialize_entry("line", &self.line())?;
        object.serialize_entry("module", &module)?;
        object.end()
    }
}

impl Stacks {
    /// Iterates over the frames at `location`, inlined functions first. There is at least one.
    pub fn frames_at(&self, location: u32) -> impl Iterator<Item = Frame<'_>> {
        let Location { module, address } = self.locations[location as usize];
        let module = self.modules[module as usize].path.as_path();
        let symbols = self.symbols.get(&location).map_or(&[][..], Vec::as_slice);
        let is_known = !symbols.is_empty() && symbols.iter().all(|symbol| !symbol.function.is_empty());
        let symbolized = symbols.iter().map(move |symbol| Frame { symbol: Some(symbol), module, address: 0 });
        let unsymbolized = Frame { symbol: None, module, address };
        symbolized.filter(move |_| is_known).chain((!is_known).then_some(unsymbolized))
    }

    /// Iterates over the frames of `stack`, innermost first. There is at least one.
    pub fn frames(&self, stack: u32) -> impl Iterator<Item = Frame<'_>> {
        self.locations_of(stack).flat_map(|location| self.frames_at(location))
    }

    /// Returns the frames of `stack` up to `main` or the thread's start routine.
    pub fn backtrace(&self, stack: u64) -> Vec<Frame<'_>> {
        let mut frames = self.frames(stack as u32);
        frames.next().into_iter().chain(frames.take_while(|frame| !frame.is_start_up())).collect()
    }
}
