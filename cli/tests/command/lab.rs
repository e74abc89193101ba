//! `jmalloc lab`, on traces with known metrics.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::*;

/// An empty working directory.
pub struct Workspace(pub TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Writes a trace, with the header that its lines need.
    pub fn write_trace(&self, name: &str, lines: &[impl AsRef<str>]) {
        let lines: Vec<_> = lines.iter().map(AsRef::as_ref).collect();
        let ids = lines.iter().map(|line| line.split(' ').nth(1).unwrap().parse::<u64>().unwrap() + 1).max();
        let text = format!("1\n{}\n{}\n0\n{}\n", ids.unwrap_or(0), lines.len(), lines.join("\n"));
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn lab(&self, arguments: &[&str]) -> Command {
        let mut command = jmalloc(["lab"].iter().chain(arguments));
        command.current_dir(&self.0);
        command
    }

    #[track_caller]
    pub fn run_for_rows(&self, arguments: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.lab(arguments).args(["--json", "-"]).run_ok().stdout).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &[&str], reason: &str) -> Captured {
        self.lab(arguments).run_failing(125, reason)
    }

    fn record(&self, options: &[&str], command: &[&str]) {
        let arguments = [&["record", "-o", "r.jmp"], options, &["--"], command].concat();
        jmalloc(arguments).current_dir(&self.0).run_ok();
    }
}

fn get_metric(row: &Value, name: &str) -> f64 {
    row[name].as_f64().unwrap_or_else(|| panic!("no {name} in {row}"))
}

#[test]
fn default_is_ten_allocators_on_the_built_in_traces() {
    let workspace = Workspace::new();
    assert_contains(&workspace.lab(&["--json", "rows"]).run_ok().stdout, "Mean of 6 traces");
    let rows: Vec<Value> = serde_json::from_str(&workspace.read("rows")).unwrap();
    assert_eq!(rows.len(), 60);
    for row in &rows {
        let parts = ["utilisation", "internal_fragmentation", "external_fragmentation"];
        assert!((parts.iter().map(|part| get_metric(row, part)).sum::<f64>() - 1.0).abs() < 1e-9, "{row}");
        let score =
            60.0 * get_metric(row, "utilisation") + 40.0 * (get_metric(row, "ops_per_second") / 1e7).min(1.0);
        assert!((get_metric(row, "score") - score).abs() < 1e-9, "{row}");
    }
    let best = &workspace.run_for_rows(&["random", "--index", "segregated", "--fit", "best"])[0];
    assert!(get_metric(best, "utilisation") >= 0.9, "{best}");
}

#[test]
fn metrics_match_the_block_layout() {
    let workspace = Workspace::new();
    workspace.write_trace("t", &["a 0 1", "a 1 2000", "a 2 9", "a 3 0", "f 1", "r 3 8", "r 3 0", "f 3"]);
    for (index, align, footprint) in
        [("explicit", "16", 2064), ("explicit", "8", 2048), ("rbtree", "8", 2072)]
    {
        let rows = workspace.run_for_rows(&["t", "--index", index, "--fit", "best", "--align", align]);
        let [row] = &rows[..] else { panic!("{rows:?}") };
        assert_eq!((&row["trace"], &row["index"], &row["fit"]), (&"t".into(), &index.into(), &"best".into()));
        assert_eq!((get_metric(row, "heap_bytes"), get_metric(row, "peak_payload")), (4112.0, 2010.0));
        assert_eq!((get_metric(row, "internal_fragmentation") * 4112.0).round(), f64::from(footprint - 2010));
    }
    assert_eq!(workspace.run_for_rows(&["t", "--fit", "first,NEXT"]).len(), 6);
    workspace.assert_fails(&["t", "--index", "rbtree", "--fit", "first"], "always best fit");
    workspace.write_trace("empty", &[""; 0]);
    let rows = workspace.run_for_rows(&["empty", "--index", "rbtree", "--with", "system"]);
    assert_eq!(rows[1]["utilisation"], 0.0);
}

#[test]
fn invalid_trace_does_not_stop_other_traces_or_overwrite_files() {
    let workspace = Workspace::new();
    workspace.write_trace("huge", &["a 0 1099511627776"]);
    workspace.write_trace("bad\x1b", &["a 0 1", "f 1"]);
    workspace.write_trace("full", &["a 0 2147483640"]);
    workspace.write_trace("good", &["a 0 1"]);
    let arguments = ["huge", "bad\x1b", "missing", "full", "good", "--index", "rbtree", "--json", "rows"];
    let errors = workspace.assert_fails(&arguments, "huge needs 1099511627776 bytes").stderr;
    for error in
        ["bad\\u{1b}:6: free of unknown id 1", "cannot read missing", "full, rbtree best: the heap cannot"]
    {
        assert_contains(&errors, error);
    }
    let before = [workspace.read("good"), workspace.read("rows")];
    assert_eq!(parse_last_json(&before[1]).as_array().unwrap().len(), 1);
    workspace.assert_fails(&["good", "--html", "./good"], "is the trace itself");
    workspace
        .assert_fails(&["missing", "--save", "good", "--json", "rows"], "the built-in traces are tour, ");
    assert_eq!([workspace.read("good"), workspace.read("rows")], before);
}

#[test]
fn recording_is_replayed_and_saved() {
    let (workspace, program) = (Workspace::new(), Program::known_calls(&[]));
    workspace.record(&["--all"], &["sh", "-c", "\"$0\" 1000; true", &program.path]);
    assert_contains(&workspace.lab(&["r.jmp", "--save", "r.rep"]).run_ok().stderr, "(program 1000); --pid");
    // The trace has both threads' rounds, and each realloc keeps its block's id.
    let text = workspace.read("r.rep");
    let lines: Vec<_> = text.lines().collect();
    let resized = lines.windows(2).filter_map(|pair| Some((pair[0].strip_suffix(" 200")?, pair[1])));
    let paired = resized.filter(|(call, next)| call.starts_with('r') && *next == format!("{call} 3000"));
    assert_eq!(paired.count(), 1000);
    let rows = workspace.run_for_rows(&["r.jmp", "r.rep", "--index", "rbtree"]);
    for name in ["operations", "peak_payload", "heap_bytes"] {
        assert_eq!(get_metric(&rows[0], name), get_metric(&rows[1], name));
    }
    workspace.assert_fails(&["r.jmp", "--pid", "0"], "it has no process 0");

    // The forked child frees blocks that it never allocated, and makes more calls than its parent.
    let script = "@a = map 'x' x $_, 1..999; fork ? wait : map { @a = ('y' x 99) x 999 } 1..99";
    workspace.record(&["--all"], &["perl", "-e", script]);
    let rows = workspace.run_for_rows(&["r.jmp", "--index", "rbtree"]);
    assert!(get_metric(&rows[0], "operations") > 100_000.0);

    workspace.record(&[], &[&program.path, "10"]);
    workspace.assert_fails(&["r.jmp"], "it is sampled");
}

#[test]
fn heap_size_of_a_preloaded_allocator_excludes_the_replayer() {
    let workspace = Workspace::new();
    workspace.write_trace("many", &(0..200_000).map(|id| format!("a {id} 24")).collect::<Vec<_>>());
    workspace.write_trace("one", &["a 0 8000000", "f 0"]);
    let rows = workspace.run_for_rows(&["many", "one", "--with", "system", "--with", "jmalloc"]);
    assert_eq!((rows.len(), &rows[1]["allocator"]), (4, &"jmalloc".into()));
    // glibc uses 32 bytes for a request of 24. The replayer's tables are as large, and must be excluded.
    assert!((get_metric(&rows[0], "utilisation") - 0.75).abs() < 0.02, "{}", rows[0]);
    assert!(rows.iter().all(|row| get_metric(row, "utilisation") > 0.5));
    assert!(rows.iter().all(|row| get_metric(row, "ops_per_second") > 0.0));
    assert!(get_metric(&rows[3], "heap_bytes") > 8e6, "{}", rows[3]);
}

#[test]
fn faulty_or_non_allocator_library_is_rejected() {
    let (workspace, library) = (Workspace::new(), Program::build("broken_malloc.c", &["-shared", "-fPIC"]));
    let name = "a b:c.so";
    fs::copy(&library.path, workspace.0.path().join(name)).unwrap();
    workspace.write_trace("t", &["a 0 2000", "f 0", "a 1 2000", "r 1 3000"]);
    assert_eq!(workspace.run_for_rows(&["t", "--with", name])[0]["internal_fragmentation"], Value::Null);
    let faults = [
        ("a 1 1001", "not aligned to 16"),
        ("a 1 1002", "overlaps the live block"),
        ("r 0 1003", "were not preserved"),
        ("a 1 1004", "operation 2: there is no memory for 1004 bytes"),
        ("a 1 1005", "SIGKILL"),
    ];
    for (line, reason) in faults {
        workspace.write_trace("t", &["a 0 1000", line]);
        let output = workspace.assert_fails(&["t", "--with", name, "--with", "system"], reason);
        assert_contains(&output.stdout, "  system ");
    }
    workspace.assert_fails(&["t", "--with", "t"], "cannot replay with t: it does not load");
    workspace.assert_fails(&["t", "--with", "./missing.so"], "No such file");
    workspace.assert_fails(&["t", "--with", "libm.so.6"], "it does not provide malloc");
}

#[test]
fn segregated_and_rbtree_skip_free_blocks_of_equal_size() {
    let (workspace, hole_count) = (Workspace::new(), 3000);
    // Free blocks of one or three sizes in a class, then requests that split them or are slightly too large.
    for (spread, request) in [(1, 600), (3, 600), (1, 2020)] {
        let size = |id| if id % 2 == 0 { 24 } else { 2008 - id / 2 % spread * 16 };
        let mut lines: Vec<_> = (0..2 * hole_count).map(|id| format!("a {id} {}", size(id))).collect();
        lines.extend((0..hole_count).map(|hole| format!("f {}", 2 * hole + 1)));
        lines.extend((2 * hole_count..4 * hole_count).map(|id| format!("a {id} {request}")));
        workspace.write_trace("t", &lines);
        for row in workspace.run_for_rows(&["t", "--index", "segregated,rbtree"]) {
            // A linear search for each request would examine hundreds.
            assert!(get_metric(&row, "examined_per_op") < 20.0, "{row}");
        }
    }
}

#[test]
fn measurement_stops_when_stdout_is_closed() {
    let workspace = Workspace::new();
    workspace.write_trace("full", &["a 0 2147483640"]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let run_without_reader =
        |arguments| workspace.lab(arguments).stdout(writer.try_clone().unwrap()).capture();
    // Any replay of this trace fails.
    assert_eq!(run_without_reader(&["full"]).stderr, "");
    assert_contains(&run_without_reader(&["full", "--json", "rows"]).stderr, "the heap cannot grow");
}

#[test]
fn slow_replay_shows_progress() {
    use std::io::{BufRead, BufReader};

    let workspace = Workspace::new();
    workspace.write_trace("long", &(0..300_000).map(|id| format!("a {id} 8")).collect::<Vec<_>>());
    let piped = std::process::Stdio::piped;
    let mut child = workspace.lab(&["long"]).stdout(piped()).stderr(piped()).spawn().unwrap();
    let line = BufReader::new(child.stderr.take().unwrap()).lines().next();
    child.kill().and_then(|()| child.wait()).unwrap();
    let line = line.unwrap().unwrap();
    assert!(line.starts_with("jmalloc: long, implicit first: ") && line.ends_with('%'), "{line}");
}
