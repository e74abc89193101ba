//! Sends strings from several threads to one that groups them.
use std::{collections::BTreeMap, sync::mpsc, thread};

fn main() {
    let (sender, receiver) = mpsc::channel();
    for number in 0..4 {
        let sender = sender.clone();
        thread::spawn(move || {
            for i in 0..100_000 {
                sender.send((i % 100, "x".repeat((i + number) % 300))).unwrap();
            }
        });
    }
    drop(sender);
    let mut groups = BTreeMap::<usize, String>::new();
    for (key, word) in receiver {
        groups.entry(key).or_default().push_str(&word);
    }
    for (key, words) in groups {
        println!("{key} {}", words.len());
    }
}
