use std::io;

use super::*;

const VALID_TRACE: &str = "20000\n3\n6\n1\na 0 10\na 2 0\nr 0 30\nr 1 5\nf 2\nf 0\n";

fn read(text: impl AsRef<[u8]>) -> Result<Trace, String> {
    rep::read("t.rep", text.as_ref()).map_err(|error| format!("{error:#}"))
}

fn serialize(trace: &Trace) -> String {
    let mut bytes = Vec::new();
    rep::write(trace, &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

#[test]
fn free_of_null_is_an_operation_without_a_block() {
    let text = "1\n1\n5\n10\nf -1\na 0 10\nf -1\nf 0\nf -1\n";
    let trace = read(text).unwrap();
    let slots: Vec<_> = trace.operations.iter().map(|operation| operation.slot).collect();
    assert_eq!((slots, serialize(&trace).as_str()), (vec![0, 1, 0, 1, 0], text));
    assert!(read(text.replace("a 0", "a -1")).unwrap_err().starts_with("t.rep:6: the id `-1`"));
}

#[test]
fn encoding_whitespace_and_case_do_not_change_a_trace() {
    let expected = read(VALID_TRACE).unwrap();
    assert_eq!((expected.operations.len(), expected.peak_payload, expected.peak_step), (6, 35, 4));
    let reformatted =
        format!("\u{feff}\n{}", VALID_TRACE.to_uppercase().replace(' ', " \t ").replace('\n', " \r\n\r\n  "));
    let utf16: Vec<_> = reformatted.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let newer = serialize(&expected);
    assert!(newer.starts_with("1\n3\n6\n35\n"));
    for text in [reformatted.as_bytes(), &utf16, VALID_TRACE.trim_end().as_bytes(), newer.as_bytes()] {
        assert_eq!(read(text).unwrap(), expected);
    }
}

#[test]
fn an_error_names_its_line_and_cause() {
    let cases = [
        ("a 0 10", "a 0", "t.rep:5: expected `a ID BYTES`"),
        ("a 0 10", "a 0 10 4", "t.rep:5: expected"),
        ("a 0 10", "\n\x1b[2J", "t.rep:6: expected `a ID BYTES`, `r ID BYTES` or `f ID`, found `\\u{1b}[2J`"),
        ("a 0 10", "a 0 -1", "t.rep:5: the size `-1` is not a whole number"),
        ("a 0 10", "a 0 18446744073709551616", "t.rep:5: the size `18446744073709551616` does not fit"),
        ("a 2 0", "a 0 1", "t.rep:6: id 0 is allocated again"),
        ("f 2", "f 7", "t.rep:9: free of unknown id 7"),
        ("f 0", "f 2", "t.rep:10: id 2 is unknown here: it has already been freed"),
        ("f 0", "r 2 1", "t.rep:10: id 2 is unknown here"),
        ("\n3\n", "\n2\n", "t.rep:2: the header says 2 ids, but the body's go from 0 to 2, on line 6"),
        ("\n3\n", "\n999999999999999\n", "t.rep:2: the header says 999999999999999 ids"),
        ("\n6\n", "\n7\n", "t.rep:3: the header says 7 operations, but the body has 6"),
        ("\n6\n", "\n999999999999\n", "t.rep:3: there are more operations than the lab's limit"),
        ("20000\n", "", "t.rep:4: expected one of the header's four numbers"),
        (VALID_TRACE, "", "t.rep:1: the file ends before"),
    ];
    for (old, new, expected) in cases {
        let error = read(VALID_TRACE.replace(old, new)).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    assert!(rep::read("zeros", io::repeat(0)).unwrap_err().to_string().contains("longer than 1 MiB"));
}

#[test]
fn huge_ids_and_sizes_need_no_extra_memory() {
    let (id, size) = (u64::MAX - 1, u64::MAX);
    let trace = read(format!("0\n{size}\n2\n0\na {id} {size}\na 0 {size}\n")).unwrap();
    assert_eq!(trace.workload().slots, 2);
    assert!(trace.check_heap_limit().unwrap_err().to_string().contains("heap limit of 2.0 GiB"));
    assert_eq!(read(serialize(&trace)).unwrap(), trace);
}

#[test]
fn mutated_file_is_rejected_with_a_line_number_or_round_trips() {
    let pieces =
        ["0", "1", "9", " ", "\n", "\r", "a", "r", "f", "-", "\0", "é", "18446744073709551615", "r 0 0\n"];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..20_000 {
        let mut bytes = VALID_TRACE.as_bytes().to_vec();
        for _ in 0..random.u32(1..4) {
            let (offset, noise) = (random.usize(..bytes.len()), [random.u8(..)]);
            let piece =
                if random.u32(0..8) == 0 { &noise } else { random.choice(pieces).unwrap().as_bytes() };
            bytes.splice(offset..bytes.len().min(offset + random.usize(0..3)), piece.iter().copied());
        }
        match read(&bytes) {
            Ok(trace) => {
                assert_eq!(read(serialize(&trace)).unwrap(), trace);
                accepted += 1;
            }
            Err(error) => {
                let line =
                    error.strip_prefix("t.rep:").and_then(|rest| rest.split(':').next()?.parse::<u32>().ok());
                assert!(line.is_some() && !error.contains(char::is_control), "{error}");
            }
        }
    }
    assert!(accepted > 500, "{accepted}");
}
