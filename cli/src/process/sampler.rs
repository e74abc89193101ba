//! Samples a running process's counters: from its counter files under `jmalloc run`, or else from its memory.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use jmalloc_format::counters::CounterTable;
use jmalloc_format::process::{DESCRIPTOR_MAGIC, DUPLICATE, DebugDescriptor, SYSTEM_BACKEND};
use procfs::process::{MMPermissions, MMapPath, Process};

use super::counter_file::{CounterFile, check_protocol_version};
use super::lookup::find_process;
use crate::pod;

/// Bounds the traversal of a list that the process may have corrupted.
const MAX_HEAPS: usize = 1 << 20;
const SCAN_CHUNK_SIZE: usize = 1 << 20;

type Descriptor = DebugDescriptor<u32, u64>;

pub struct Sample {
    pub time: Instant,
    pub command: Vec<String>,
    pub counters: CounterTable,
    /// `None` while blocks come from the system backend.
    pub live: Option<usize>,
    pub resident: usize,
    pub threads: i64,
}

enum CounterSource {
    Files(Vec<CounterFile>),
    /// `/proc/PID/mem`, and the addresses of the debug descriptors in it.
    Memory(File, Vec<u64>),
}

pub struct Sampler {
    process: Process,
    source: CounterSource,
}

impl Sampler {
    pub fn open(pid: u32) -> Result<Self> {
        let process = find_process(pid)?;
        Ok(Self { source: CounterSource::find(&process)?, process })
    }

    pub fn pid(&self) -> u32 {
        self.process.pid as u32
    }

    /// Returns `None` once the process has exited.
    pub fn sample(&mut self) -> Result<Option<Sample>> {
        let result = self.read_sample().or_else(|_| {
            // The process may have executed another program, which has yet to load the library.
            std::thread::sleep(std::time::Duration::from_millis(50));
            self.source = CounterSource::find(&self.process)?;
            self.read_sample()
        });
        if self.process.is_alive() { result.map(Some) } else { Ok(None) }
    }

    fn read_sample(&mut self) -> Result<Sample> {
        let (mut total, mut uses_system_backend) = (CounterTable::default(), false);
        for (flags, counters) in self.source.read_counters()? {
            uses_system_backend |= flags & SYSTEM_BACKEND != 0;
            if flags & DUPLICATE == 0 {
                total += &counters;
            }
        }
        Ok(Sample {
            time: Instant::now(),
            // The command line is only a label, so the sample is still useful if it cannot be read.
            command: self.process.cmdline().unwrap_or_default(),
            live: (!uses_system_backend).then(|| total.live_bytes()),
            counters: total,
            resident: (self.process.statm()?.resident * procfs::page_size()) as usize,
            threads: self.process.stat()?.num_threads,
        })
    }
}

impl CounterSource {
    fn find(process: &Process) -> Result<Self> {
        let pid = process.pid as u32;
        let (mut files, start_ticks) = (CounterFile::find_for_process(pid), process.stat()?.starttime);
        files.retain(|file| file.header.start_ticks == start_ticks || file.header.start_ticks == 0);
        if !files.is_empty() {
            return Ok(Self::Files(files));
        }
        let memory = match File::open(format!("/proc/{pid}/mem")) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => bail!(
                "the system's ptrace rules do not let you read process {pid}; \
                 start it with `jmalloc run`, or try again as root"
            ),
            opened => opened.with_context(|| format!("cannot read process {pid}"))?,
        };
        let descriptors = find_descriptors(process, &memory)?;
        if descriptors.is_empty() {
            bail!("process {pid} does not run on jmalloc; start it with `jmalloc run`");
        }
        Ok(Self::Memory(memory, descriptors))
    }

    /// Returns the flags and the summed counters of each copy of the library.
    fn read_counters(&mut self) -> Result<Vec<(u32, CounterTable)>> {
        let read_file = |file: &mut CounterFile| {
            ensure!(file.is_in_use(), "the process has unmapped its counter file");
            let counters = file.read_counters()?;
            Ok((file.header.flags, counters))
        };
        match self {
            Self::Files(files) => files.iter_mut().map(read_file).collect(),
            Self::Memory(memory, descriptors) => {
                descriptors.iter().map(|&address| read_counter_list(memory, address)).collect()
            }
        }
    }
}

fn read_counter_list(memory: &File, descriptor_address: u64) -> Result<(u32, CounterTable)> {
    let descriptor: Descriptor = pod::read_at(memory, descriptor_address)?;
    check_protocol_version(descriptor.version)?;
    let (mut total, mut link_address) = (CounterTable::default(), descriptor.list_head);
    for _ in 0..MAX_HEAPS {
        let Ok(table_address @ 1..) = pod::read_at::<u64>(memory, link_address) else { break };
        total += &pod::read_at(memory, table_address)?;
        link_address = table_address.wrapping_add(descriptor.link_offset as u64);
    }
    Ok((descriptor.flags, total))
}

/// Scans the writable data of every module, which also works for stripped and replaced files.
fn find_descriptors(process: &Process, memory: &File) -> Result<Vec<u64>> {
    let (mut descriptors, mut buffer) = (Vec::new(), vec![0; SCAN_CHUNK_SIZE + DESCRIPTOR_MAGIC.len() - 1]);
    let is_data = |map: &procfs::process::MemoryMap| {
        map.perms.contains(MMPermissions::WRITE | MMPermissions::PRIVATE)
            && matches!(map.pathname, MMapPath::Path(_))
    };
    let is_descriptor = |&address: &u64| {
        pod::read_at(memory, address).is_ok_and(|found: Descriptor| found.address == address)
    };
    let maps = process.maps()?;
    let is_module =
        |path| maps.iter().any(|map| map.pathname == path && map.perms.contains(MMPermissions::EXECUTE));
    for map in maps.iter().filter(|map| is_data(map) && is_module(map.pathname.clone())) {
        let (start, end) = map.address;
        for address in (start..end).step_by(SCAN_CHUNK_SIZE) {
            let requested_len = buffer.len().min((end - address) as usize);
            let len = memory.read_at(&mut buffer[..requested_len], address).unwrap_or(0);
            let candidates = memchr::memmem::find_iter(&buffer[..len], &DESCRIPTOR_MAGIC)
                .map(|offset| address + offset as u64);
            descriptors.extend(candidates.filter(is_descriptor));
        }
    }
    Ok(descriptors)
}
