//! A log analyser on Rust's default allocator: one thread formats lines, another parses and groups them.
//!
//! `log_report [SEED]` checks that no request is lost or changed on the way, and prints its totals.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::{env, thread};

const BATCHES: u64 = 800;
const LINES_PER_BATCH: u64 = 500;
const BATCHES_IN_FLIGHT: usize = 16;
const REQUESTS_PER_REPORT: usize = 200_000;
const USERS: u64 = 30_000;
const MAX_PATH_DEPTH: u64 = 6;
const NAMES_PER_DIRECTORY: u64 = 5000;
const MAX_RESPONSE_BYTES: u64 = 100_000;

/// The generator of the C workloads.
struct Random(u64);

impl Random {
    fn random_below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        ((mixed >> 32) * limit) >> 32
    }
}

struct Request {
    path: Vec<String>,
    bytes: u64,
}

#[derive(Default)]
struct Totals {
    bytes: u64,
    sections: usize,
}

/// Sends the log in batches and returns the sum of its response sizes.
fn write_log(mut random: Random, batches: &SyncSender<Vec<String>>) -> u64 {
    let mut total = 0;
    for _ in 0..BATCHES {
        let lines = (0..LINES_PER_BATCH).map(|_| {
            let path: Vec<_> = (0..=random.random_below(MAX_PATH_DEPTH))
                .map(|_| format!("page-{}", random.random_below(NAMES_PER_DIRECTORY)))
                .collect();
            let bytes = random.random_below(MAX_RESPONSE_BYTES);
            total += bytes;
            format!("user{} {} {bytes}", random.random_below(USERS), path.join("/"))
        });
        batches.send(lines.collect()).expect("the reader is alive");
    }
    total
}

fn parse(line: &str) -> (String, Request) {
    let fields: Vec<_> = line.split(' ').collect();
    let path = fields[1].split('/').map(str::to_owned).collect();
    let bytes = fields[2].parse().expect("the third field is a number");
    (fields[0].to_owned(), Request { path, bytes })
}

/// Regroups the requests by the first two names of their path.
fn report(by_user: HashMap<String, Vec<Request>>, totals: &mut Totals) {
    let mut by_section = BTreeMap::<String, u64>::new();
    for request in by_user.into_values().flatten() {
        let section = request.path[..request.path.len().min(2)].join("/");
        *by_section.entry(section).or_default() += request.bytes;
    }
    totals.bytes += by_section.values().sum::<u64>();
    totals.sections += by_section.len();
}

fn read_log(batches: Receiver<Vec<String>>) -> Totals {
    let mut totals = Totals::default();
    let mut lines = batches.into_iter().flatten().peekable();
    while lines.peek().is_some() {
        let mut by_user = HashMap::<String, Vec<Request>>::new();
        for line in lines.by_ref().take(REQUESTS_PER_REPORT) {
            let (user, request) = parse(&line);
            by_user.entry(user).or_default().push(request);
        }
        report(by_user, &mut totals);
    }
    totals
}

fn main() {
    let seed = env::args().nth(1).map_or(1, |text| text.parse().expect("the seed is a number"));
    let (sender, receiver) = sync_channel(BATCHES_IN_FLIGHT);
    let writer = thread::spawn(move || write_log(Random(seed), &sender));
    let totals = read_log(receiver);
    assert_eq!(totals.bytes, writer.join().expect("the writer finishes"));
    println!("{} {}", totals.bytes, totals.sections);
}
