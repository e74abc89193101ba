//! Reads the `repr(C)` structs and the magic bytes of `jmalloc_format` from files.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use bytemuck::AnyBitPattern;

pub fn read_at<T: AnyBitPattern>(file: &File, offset: u64) -> io::Result<T> {
    let mut bytes = vec![0; size_of::<T>()];
    file.read_exact_at(&mut bytes, offset)?;
    Ok(bytemuck::pod_read_unaligned(&bytes))
}

/// Reads `len` bytes, or fewer if `source` ends first.
pub fn read_prefix(source: impl Read, len: usize) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::new();
    source.take(len as u64).read_to_end(&mut prefix)?;
    Ok(prefix)
}
