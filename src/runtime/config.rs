//! Parses the `JMALLOC_*` environment variables, once at initialization.

use core::ffi::{CStr, c_char};
use core::fmt::{self, Display};

use jmalloc_format::{recording::parse_interval, text::parse_size};

use super::tunables::Tunables;
use crate::sys::glibc;
use crate::sys::text::{Escaped, parse_u64, warn};
pub use crate::tools::stats::Stats;

const PREFIX: &[u8] = b"JMALLOC_";

#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub enum Backend {
    #[default]
    Jmalloc,
    System,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub enum Check {
    #[default]
    Off,
    Redzones,
    GuardPages,
}

#[derive(Default, PartialEq, Debug)]
pub struct Config<'a> {
    pub stats: Stats,
    pub output: Option<&'a [u8]>,
    pub trace: bool,
    pub backend: Backend,
    pub limit_bytes: Option<usize>,
    pub fail_at: Option<usize>,
    pub run_directory: Option<&'a [u8]>,
    pub profile: Option<&'a [u8]>,
    pub interval_bytes: Option<usize>,
    pub leaks: bool,
    pub check: Check,
    pub report_directory: Option<&'a [u8]>,
    pub tunables: Tunables,
}

/// The name of each variable that `Config::set_variable` handles, and the values that it accepts.
const VARIABLES: [(&str, &str); 12] = [
    ("STATS", "0, 1 or json"),
    ("OUTPUT", "a path shorter than 2048 bytes, in which %p is the process id"),
    ("TRACE", "0 or 1"),
    ("BACKEND", "jmalloc or system"),
    ("LIMIT", "a whole number of bytes, or of K, M, G or T, such as 512M"),
    ("FAIL_AT", "a whole number from 1"),
    ("PROFILE", "a path shorter than 2048 bytes, in which %p is the process id"),
    ("PROFILE_INTERVAL", "a size up to 1T, such as 512K, or 0 to record every call"),
    ("LEAKS", "0 or 1"),
    ("CHECK", "0, 1 or guard"),
    ("FINDINGS", "the directory that `jmalloc leaks` and `jmalloc check` set it to"),
    ("RUN", "the directory that `jmalloc run` sets it to"),
];

fn parse_path(value: &[u8]) -> Option<&[u8]> {
    (value.len() < 2048).then_some(value)
}

fn parse_enum<T: Copy>(value: &[u8], choices: &[(&str, T)]) -> Option<T> {
    choices.iter().find(|(word, _)| word.as_bytes().eq_ignore_ascii_case(value)).map(|&(_, choice)| choice)
}

enum ConfigError<'a> {
    UnknownName(&'a [u8]),
    InvalidValue { name: &'static str, accepts: &'static str, value: &'a [u8] },
}

impl Display for ConfigError<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::UnknownName(name) => {
                write!(out, "ignoring unknown JMALLOC_{}; the variables are", Escaped(name))?;
                VARIABLES.iter().try_for_each(|(name, _)| write!(out, " JMALLOC_{name}"))
            }
            Self::InvalidValue { name, accepts, value } => {
                write!(out, "ignoring JMALLOC_{name}=\"{}\"; it accepts {accepts}", Escaped(value))
            }
        }
    }
}

impl<'a> Config<'a> {
    /// Returns `None`, and changes nothing, if `value` is invalid for the variable `name`.
    #[inline(never)]
    fn set_variable(&mut self, name: &str, value: &'a [u8]) -> Option<()> {
        const BOOLEANS: &[(&str, bool)] = &[("0", false), ("1", true)];
        const FORMATS: &[(&str, Stats)] = &[("0", Stats::Off), ("1", Stats::Text), ("json", Stats::Json)];
        const BACKENDS: &[(&str, Backend)] = &[("jmalloc", Backend::Jmalloc), ("system", Backend::System)];
        const CHECKS: &[(&str, Check)] =
            &[("0", Check::Off), ("1", Check::Redzones), ("guard", Check::GuardPages)];
        match name {
            "STATS" => self.stats = parse_enum(value, FORMATS)?,
            "OUTPUT" => self.output = Some(parse_path(value)?),
            "TRACE" => self.trace = parse_enum(value, BOOLEANS)?,
            "BACKEND" => self.backend = parse_enum(value, BACKENDS)?,
            "LIMIT" => self.limit_bytes = Some(parse_size(value)?),
            "FAIL_AT" => self.fail_at = Some(parse_u64(value, 10).filter(|&ordinal| ordinal > 0)? as usize),
            "PROFILE" => self.profile = Some(parse_path(value)?),
            "PROFILE_INTERVAL" => self.interval_bytes = Some(parse_interval(value)?),
            "LEAKS" => self.leaks = parse_enum(value, BOOLEANS)?,
            "CHECK" => self.check = parse_enum(value, CHECKS)?,
            "FINDINGS" => self.report_directory = Some(parse_path(value)?),
            "RUN" => self.run_directory = Some(parse_path(value)?),
            _ => return None,
        }
        Some(())
    }

    /// Applies one `NAME=value`. An empty value leaves the default.
    fn apply(&mut self, assignment: &'a [u8]) -> Result<(), ConfigError<'a>> {
        let Some(setting) = assignment.strip_prefix(PREFIX) else { return Ok(()) };
        let mut parts = setting.splitn(2, |&byte| byte == b'=');
        let (name, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default().trim_ascii());
        let variable = VARIABLES.iter().find(|(known_name, _)| known_name.as_bytes() == name);
        let &(name, accepts) = variable.ok_or(ConfigError::UnknownName(name))?;
        if value.is_empty() {
            return Ok(());
        }
        self.set_variable(name, value).ok_or(ConfigError::InvalidValue { name, accepts, value })
    }

    /// Parses `environ`, and prints a warning for each invalid variable. A privileged (`AT_SECURE`) process
    /// gets the defaults, since an untrusted user could otherwise choose the files that it writes.
    ///
    /// # Safety
    /// `environ` is null or a null-terminated array of C strings, which outlive the result.
    pub unsafe fn from_environment(environ: *const *const c_char) -> Self {
        let mut config = Self::default();
        // SAFETY: a non-null `environ` is read only up to its terminator, and each entry is a C string.
        unsafe {
            if environ.is_null() || glibc::getauxval(libc::AT_SECURE) != 0 {
                return config;
            }
            let entries = (0..).map(|index| *environ.add(index)).take_while(|entry| !entry.is_null());
            // Checking the first two bytes avoids a `strlen` call for most variables.
            let has_known_prefix = |&entry: &*const c_char| {
                *entry != 0 && matches!(&entry.cast::<[u8; 2]>().read(), b"JM" | b"MA" | b"GL")
            };
            for assignment in entries.filter(has_known_prefix).map(|entry| CStr::from_ptr(entry).to_bytes()) {
                if assignment.starts_with(b"MALLOC_") || assignment.starts_with(b"GLIBC_TUNABLES=") {
                    config.tunables.parse(assignment);
                } else if assignment.starts_with(PREFIX)
                    && let Err(error) = config.apply(assignment)
                {
                    warn(format_args!("{error}"));
                }
            }
        }
        config
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_config(assignment: &str) -> Result<Config<'_>, String> {
        let mut config = Config::default();
        config.apply(assignment.as_bytes()).map_err(|error| error.to_string())?;
        Ok(config)
    }

    #[test]
    fn ignores_whitespace_and_case() {
        assert_eq!(parse_config("JMALLOC_STATS= JSON\r").unwrap().stats, Stats::Json);
        assert_eq!(parse_config("JMALLOC_OUTPUT=a=b\r").unwrap().output, Some(&b"a=b"[..]));
        assert_eq!(parse_config("JMALLOC_STATS="), Ok(Config::default()));
        assert_eq!(parse_config("JAVA_HOME=/x"), Ok(Config::default()));
    }

    #[test]
    fn parses_sizes_with_unit_suffixes() {
        for size in ["512M", "512m", " 512 MiB\r", "524288kb", "536870912"] {
            let assignment = format!("JMALLOC_LIMIT={size}");
            assert_eq!(parse_config(&assignment).unwrap().limit_bytes, Some(512 << 20), "{assignment}");
        }
        for size in ["M", "-1", "1.5G", "5X", "99999999999T"] {
            assert!(parse_config(&format!("JMALLOC_LIMIT={size}")).is_err(), "{size}");
        }
        assert!(parse_config("JMALLOC_FAIL_AT=0").is_err());
    }

    #[test]
    fn errors_list_the_accepted_values() {
        let invalid = parse_config("JMALLOC_STATS=y\n2").unwrap_err();
        assert_eq!(invalid, r#"ignoring JMALLOC_STATS="y\u000a2"; it accepts 0, 1 or json"#);
        let unknown = parse_config("JMALLOC_STAT=1").unwrap_err();
        assert!(unknown.contains("JMALLOC_STAT;") && unknown.contains("JMALLOC_STATS"), "{unknown}");
    }
}
