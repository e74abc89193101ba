//! glibc's malloc parameters, from `mallopt`, the `MALLOC_*_` variables and `GLIBC_TUNABLES`.

use core::ffi::c_int;

use crate::allocator::large;
use crate::allocator::page_heap::{prefault, purge_policy};
use crate::sys::text::{Escaped, warn};
use crate::tools::{mode::Mode, perturb};

/// Each parameter that has an effect: its `mallopt` number, its variable, and its name in `GLIBC_TUNABLES`.
const PARAMETERS: [(c_int, &str, &str); 4] = [
    (libc::M_TRIM_THRESHOLD, "MALLOC_TRIM_THRESHOLD_", "glibc.malloc.trim_threshold"),
    (libc::M_MMAP_THRESHOLD, "MALLOC_MMAP_THRESHOLD_", "glibc.malloc.mmap_threshold"),
    (libc::M_MMAP_MAX, "MALLOC_MMAP_MAX_", "glibc.malloc.mmap_max"),
    (libc::M_PERTURB, "MALLOC_PERTURB_", "glibc.malloc.perturb"),
];

/// Applies one `mallopt` parameter. Parameters that have no equivalent in this allocator are ignored.
#[inline(never)]
pub fn set_parameter(parameter: c_int, value: usize) {
    match parameter {
        libc::M_TRIM_THRESHOLD => purge_policy::set_fixed_limit(value),
        libc::M_MMAP_THRESHOLD => large::set_threshold(value),
        // A negative count allows no mappings, as in glibc.
        libc::M_MMAP_MAX => large::set_mapping_limit((value as isize).max(0) as usize),
        libc::M_PERTURB => {
            perturb::set_byte(value as u8);
            Mode::Perturb.set_enabled(value != 0);
        }
        _ => {}
    }
    prefault::set_enabled(purge_policy::is_purging_disabled() && !large::is_mapping_allowed());
}

/// The values from the environment, in the order of `PARAMETERS`.
#[derive(Default, PartialEq, Debug)]
pub struct Tunables([Option<usize>; PARAMETERS.len()]);

impl Tunables {
    /// Reads one `NAME=value`. `GLIBC_TUNABLES` takes precedence over the single variables, as in glibc.
    #[inline(never)]
    pub fn parse(&mut self, assignment: &[u8]) {
        for (slot, (_, variable, tunable)) in self.0.iter_mut().zip(PARAMETERS) {
            if let Some(list) = assignment.strip_prefix(b"GLIBC_TUNABLES=") {
                let items = list.split(|&byte| byte == b':').map(<[u8]>::trim_ascii);
                *slot = items.rev().find_map(|item| parse_value(item, tunable)).or(*slot);
            } else {
                *slot = slot.or(parse_value(assignment, variable));
            }
        }
    }

    pub fn apply(&self) {
        for (value, (parameter, ..)) in self.0.into_iter().zip(PARAMETERS) {
            if let Some(value) = value {
                set_parameter(parameter, value);
            }
        }
    }
}

/// Returns the value of `assignment` if it sets `name`. Like `strtoul`, it reads `0x` as hexadecimal and a leading
/// zero as octal, and a negative number wraps.
fn parse_value(assignment: &[u8], name: &str) -> Option<usize> {
    let text = assignment.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?.trim_ascii();
    let (digits, radix) = match text.strip_prefix(b"-").unwrap_or(text) {
        [] if text.is_empty() => return None,
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        digits @ [b'0', ..] => (digits, 8),
        digits => (digits, 10),
    };
    let Some(magnitude) = crate::sys::text::parse_u64(digits, radix) else {
        warn(format_args!("ignoring {name}=\"{}\"; it accepts a whole number", Escaped(text)));
        return None;
    };
    Some(if text.starts_with(b"-") { magnitude.wrapping_neg() } else { magnitude } as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_all(assignments: &[&str]) -> [Option<usize>; 4] {
        let mut tunables = Tunables::default();
        assignments.iter().for_each(|assignment| tunables.parse(assignment.as_bytes()));
        tunables.0
    }

    #[test]
    fn parses_numbers_like_strtoul() {
        let assignments = [
            "MALLOC_TRIM_THRESHOLD_=-1",
            "MALLOC_MMAP_THRESHOLD_= 0x20000\r",
            "MALLOC_MMAP_MAX_=0",
            "MALLOC_PERTURB_=017",
        ];
        assert_eq!(parse_all(&assignments), [Some(usize::MAX), Some(131_072), Some(0), Some(15)]);
        let ignored = ["MALLOC_PERTURB_=", "MALLOC_MMAP_MAX_=many", "MALLOC_PERTURB_X=1"];
        assert_eq!(parse_all(&ignored), [None; 4]);
    }

    #[test]
    fn the_tunables_list_overrides_the_variables_in_either_order() {
        let list = "GLIBC_TUNABLES=glibc.malloc.perturb=1:glibc.cpu.hwcaps=-AVX:glibc.malloc.perturb=7";
        assert_eq!(parse_all(&[list, "MALLOC_PERTURB_=9"])[3], Some(7));
        assert_eq!(parse_all(&["MALLOC_PERTURB_=9", list])[3], Some(7));
    }
}
