//! `jmalloc record`, `snapshot`, `report` and `diff`, on programs whose call sites are known.

use std::io::{Read, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const MB: f64 = 1e6;

impl Program {
    fn known_sites(flags: &[&str]) -> Self {
        Self::build("known_sites.c", &[&["-O2", "-g", "-fomit-frame-pointer"], flags].concat())
    }

    /// Returns the recording's path.
    fn record(&self, options: &[&str], arguments: &[&str]) -> String {
        let path = self.file("recording");
        jmalloc(["record", "-o", &path]).args(options).arg(&self.path).args(arguments).capture();
        path
    }
}

#[track_caller]
pub fn load_report(recording: &str) -> Value {
    jmalloc(["report", "--json", "-", recording]).run_json()
}

#[track_caller]
pub fn find_site<'a>(report: &'a Value, function: &str) -> &'a Value {
    let found = report["sites"].as_array().unwrap().iter().find(|site| site["function"] == function);
    found.unwrap_or_else(|| panic!("no site {function} in {report}"))
}

fn export_folded(recording: &str, metric: &str) -> String {
    jmalloc(["report", "--metric", metric, "--folded", "-", recording]).run_ok().stdout
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() <= expected * tolerance, "{value} is not {expected}");
}

#[track_caller]
fn assert_sites(report: &Value, scale: f64, tolerance: f64) {
    let sizes = [
        ("temporary_a", 200.0),
        ("tiny", 20.0),
        ("medium", 8000.0),
        ("resized", 1000.0),
        ("kept", 1000.0),
        ("at_peak", 500.0),
    ];
    for (function, size) in sizes {
        assert_near(&find_site(report, function)["allocated"], scale * MB, tolerance);
        if function != "resized" || tolerance == 0.0 {
            assert_near(&find_site(report, function)["calls"], scale * MB / size, tolerance);
        }
    }
    assert_near(&find_site(report, "temporary_b")["allocated"], 3.0 * scale * MB, tolerance);
    assert_near(&report["totals"]["live"], scale * MB, tolerance);
    assert_near(&find_site(report, "at_peak")["peak"], scale * MB, tolerance);
    assert_eq!([&find_site(report, "at_peak")["live"], &find_site(report, "medium")["peak"]], [0, 0]);
}

#[test]
fn sampling_estimates_each_site_within_ten_percent() {
    // At this scale, a tolerance of 10% is six standard deviations.
    let program = Program::known_sites(&[]);
    let report = load_report(&program.record(&[], &["sites", "240"]));
    assert_sites(&report, 240.0, 0.1);
    assert_near(&find_site(&report, "large")["allocated"], 240.0 * MB, 0.001);
    assert_eq!((&report["estimated"], &report["complete"]), (&json!(true), &json!(true)));
}

#[test]
fn recording_every_call_is_exact() {
    let program = Program::known_sites(&[]);
    let report = load_report(&program.record(&["--all"], &["sites", "4"]));
    assert_sites(&report, 4.0, 0.0);
    assert_near(&find_site(&report, "tiny")["short_lived"], 4.0 * MB / 20.0, 0.01);
    assert_eq!(find_site(&report, "kept")["short_lived"], 0);
    assert_eq!(report["estimated"], false);

    let threads = load_report(&program.record(&["--all"], &["threads", "100000"]));
    let site = find_site(&threads, "passes_on");
    assert_eq!([&site["calls"], &site["live"]], [400_000, 0]);
    assert!(site["peak"].as_u64().unwrap() <= (64 + 4) * 100);
}

#[test]
fn environment_variable_works_in_every_link_mode() {
    let library = ROOT.join("libjmalloc.so");
    let preload = ("LD_PRELOAD", library.to_str().unwrap());
    let preloaded = [&[preload][..], &[preload, ("JMALLOC_BACKEND", "system")]];
    let link_modes = preloaded.map(|environment| (&[][..], environment));
    for (flags, environment) in link_modes.into_iter().chain(LINK_MODES.map(|flags| (flags, &[][..]))) {
        let program = Program::known_sites(flags);
        for (interval, megabytes) in [("4K", 20), ("0", 1)] {
            let mut command = program.command(&["sites", &megabytes.to_string()]);
            command.env("JMALLOC_PROFILE", program.file("out")).env("JMALLOC_PROFILE_INTERVAL", interval);
            command.envs(environment.iter().copied()).run_ok();
            assert_sites(&load_report(&program.file("out")), megabytes.into(), 0.1);
        }
    }
}

#[test]
fn process_tree_shares_one_file_and_the_next_run_replaces_it() {
    let program = Program::known_sites(&[]);
    for _ in 0..2 {
        let mut shell = Command::new("bash");
        shell.args(["-c", "$0 fork 1; cd /; exec $0 sites 2", &program.path]).current_dir(&program.directory);
        shell.preload().env("JMALLOC_PROFILE", "out").env("JMALLOC_PROFILE_INTERVAL", "0").run_ok();
        let report = load_report(&program.file("out"));
        assert_eq!((&find_site(&report, "kept")["calls"], &report["complete"]), (&json!(3001), &json!(true)));
        assert_eq!(report["processes"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn killed_program_keeps_its_events_and_is_marked_incomplete() {
    let program = Program::known_sites(&[]);
    let report = load_report(&program.record(&["--all"], &["killed", "2"]));
    assert_sites(&report, 2.0, 0.0);
    assert_eq!(report["complete"], false);
    assert_eq!(report["notices"], json!(["incomplete: the command was killed"]));
}

#[test]
fn process_exits_with_its_last_thread() {
    let program = Program::known_sites(&[]);
    let report = load_report(&program.record(&["--all"], &["pthread_exit"]));
    assert_eq!(find_site(&report, "kept")["calls"], 1);
    assert_eq!(report["resident"]["at_exit"], true);
}

#[test]
fn write_failure_stops_the_recording_and_not_the_program() {
    let program = Program::known_sites(&[]);
    let script = "ulimit -f 2000; $0 sites 4 && echo finished";
    let command = ["sh", "-c", script, &program.path];
    let output = jmalloc(["record", "--all", "-o", &program.file("out")]).args(command).run_ok();
    assert_eq!(output.stdout, "finished\n");
    assert_eq!(output.stderr.matches("the recording stops here").count(), 1);
    let report = load_report(&program.file("out"));
    assert_eq!(report["complete"], false);
    assert!(find_site(&report, "temporary_a")["calls"].as_u64().unwrap() > 1000);

    let output = program.command(&["sites", "1"]).preload().env("JMALLOC_PROFILE", "/dev/full").run_ok();
    assert_contains(&output.stderr, "cannot record to \"/dev/full\"");
}

#[test]
fn external_fragmentation_is_attributed_to_its_site() {
    let program = Program::known_sites(&[]);
    for options in [&[][..], &["--all"]] {
        let recording = program.record(options, &["fragment", "64"]);
        let (report, text) = (load_report(&recording), jmalloc(["report", &recording]).run_ok().stdout);
        assert_near(&find_site(&report, "fragmenting")["pinned"], 100.0 * MB * 63.0 / 64.0, 0.02);
        assert_near(&report["resident"]["live"], 10.0 * MB + 100.0 * MB / 64.0, 0.02);
        let top_site = text.split("pin free memory\n").nth(1).unwrap().lines().next().unwrap();
        assert_contains(top_site, "fragmenting (known_sites.c:");
        assert!(text.lines().count() <= 26, "{text}");
    }
    // Between larger blocks, whole pages are purgeable.
    let report = load_report(&program.record(&[], &["fragment", "5000"]));
    assert!(find_site(&report, "fragmenting")["pinned"].as_f64().unwrap() > MB / 2.0);
    assert!(report["resident"]["returnable"].as_f64().unwrap() > 10.0 * MB);
}

#[test]
fn pages_that_were_only_read_do_not_displace_other_categories() {
    let program = Program::known_sites(&[]);
    for should_free in ["0", "1"] {
        let resident = &load_report(&program.record(&["--all"], &["zero_pages", should_free]))["resident"];
        assert_near(&resident["live"], 2.0 * MB, 0.15);
        assert!(resident["metadata"].as_u64().unwrap() > 0, "{resident}");
    }
}

#[test]
fn stacks_are_complete_without_frame_pointers() {
    for flags in [&[][..], &["-fno-omit-frame-pointer"], &["-no-pie", "-O0"]] {
        let program = Program::known_sites(flags);
        let stacks = export_folded(&program.record(&["--all"], &["paths"]), "calls");
        let deep = format!("{}leaf;inlined 1\n", "recurse;".repeat(301));
        for suffix in [
            "left;middle;leaf;inlined 50\n",
            "right;middle;leaf;inlined 50\n",
            "with_alloca;leaf;inlined 2\n",
            "realigned;leaf;inlined 1\n",
            &deep,
        ] {
            assert_contains(&stacks, &format!(";main;paths;{suffix}"));
        }
        for (outer, inner) in [
            (";main;paths;raises;", ";handler;leaf;"),
            (";main;paths;", ";compares;leaf;"),
            ("", ";coroutine;leaf;"),
        ] {
            let has_stack = stacks.lines().any(|line| line.contains(outer) && line.contains(inner));
            assert!(has_stack, "{inner} in {stacks}");
        }
    }
}

#[test]
fn unloaded_plugins_are_symbolized() {
    let plugins = ["first", "other"].map(|name| {
        Program::build("plugin.cc", &["-O2", "-g", "-shared", "-fPIC", &format!("-DNAME={name}")])
    });
    let program = Program::known_sites(&[]);
    let recording =
        program.record(&["--all"], &["plugins", &plugins[0].path, &plugins[1].path, &plugins[0].path]);
    drop(plugins);
    let report = load_report(&recording);
    for (name, calls) in [("first", 2), ("other", 1)] {
        let site = find_site(&report, &format!("void plugin::{name}<int>(int)"));
        assert_eq!([&site["calls"], &site["line"]], [calls, 6]);
        assert_eq!(site["callers"][1]["function"], "plugins");
    }
}

#[test]
fn sites_and_callers_exclude_library_frames() {
    for flags in [&["-O0"][..], &["-O0", "-g"], &["-O2", "-g"], &["-O2", "-g", "-gsplit-dwarf"]] {
        let program = Program::build("library_types.cc", flags);
        let report = load_report(&program.record(&["--all"], &[]));
        let site = find_site(&report, "std::shared_ptr<long> app::make<long>()");
        let callers: Vec<_> =
            site["callers"].as_array().unwrap().iter().map(|caller| &caller["function"]).collect();
        assert_eq!(json!([site["calls"], callers]), json!([100, ["app::Visitor::operator()(int)", "main"]]));
    }
}

#[test]
fn exports_of_deep_stacks_are_complete_in_bounded_memory() {
    let program = Program::known_sites(&[]);
    let recording = program.record(&["--all"], &["branches", "30000"]);
    // The folded stacks alone are twice the size of this limit.
    let export = |flags: &str| {
        let script = format!("ulimit -d 100000; \"$0\" report --metric calls \"$1\" {flags}");
        let output =
            Command::new("sh").args(["-c", &script]).arg(ROOT.join("jmalloc")).arg(&recording).run_ok();
        assert_eq!(output.stderr, "");
        output.stdout
    };
    let sums = export("--folded - | awk '/;branch/ { lines++; sum += $NF } END { print lines, sum }'");
    assert_eq!(sums, "30000 30000\n");
    assert_contains(&export("--pprof /dev/null --html -"), "descend (30,000 calls");
}

#[test]
fn descendant_that_outlives_the_command_does_not_replace_the_recording() {
    let program = Program::known_sites(&[]);
    let script = "$0 sites 1; (while [ ! -e $0.go ]; do sleep 0.02; done; exec $0 sites 2) &";
    let mut recorded = jmalloc(["record", "--all", "-o", &program.file("out"), "sh"]);
    let mut preloaded = Command::new("sh");
    preloaded.preload().env("JMALLOC_PROFILE", program.file("out")).env("JMALLOC_PROFILE_INTERVAL", "0");
    // A recording by `jmalloc record` ends when the command exits. One by JMALLOC_PROFILE continues.
    for (shell, calls) in [(&mut recorded, 1000), (&mut preloaded, 3000)] {
        let (mut child, lines) = shell.args(["-c", script, &program.path]).spawn_piped();
        assert!(child.wait().unwrap().success());
        std::fs::write(program.file("program.go"), "").unwrap();
        // stdout is closed when the descendant exits.
        lines.count();
        std::fs::remove_file(program.file("program.go")).unwrap();
        assert_eq!(find_site(&load_report(&program.file("out")), "kept")["calls"], calls);
    }
}

#[test]
fn compressed_debug_information_has_line_numbers() {
    for method in ["zlib", "zstd"] {
        let program = Program::known_sites(&[&format!("-Wl,--compress-debug-sections={method}")]);
        let report = load_report(&program.record(&[], &["sites", "1"]));
        assert!(report["sites"][0]["line"].as_u64() > Some(0), "{method}: {report}");
    }
}

#[test]
fn stripped_or_changed_code_shows_module_and_offset() {
    let stripped = Program::known_sites(&["-s"]);
    let function = load_report(&stripped.record(&[], &["sites", "1"]))["sites"][0]["function"].clone();
    assert!(function.as_str().unwrap().starts_with("program+0x"), "{function}");

    let program = Program::known_sites(&[]);
    program.command(&["sites", "1"]).preload().env("JMALLOC_PROFILE", program.file("out")).run_ok();
    std::fs::rename(&Program::known_calls(&[]).path, &program.path).unwrap();
    assert_contains(&load_report(&program.file("out"))["notices"].to_string(), "has changed since it ran");
}

#[test]
fn snapshots_of_an_idle_process_match_rss_and_diff_shows_growth() {
    let program = Program::known_sites(&[]);
    let mut command = jmalloc(["record", "-o", &program.file("100%p"), &program.path, "idle"]);
    let (mut child, mut lines) = command.spawn_piped();
    let [before, after] = ["before", "after"].map(|name| {
        let (pid, path) = (lines.next().unwrap(), program.file(name));
        // The pid of `jmalloc record` resolves to that of its command.
        let target_pid = if name == "before" { pid.clone() } else { child.id().to_string() };
        jmalloc(["snapshot", &target_pid, "-o", &path]).run_ok();
        let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        let kib: f64 =
            rollup.split("Rss:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        let resident = &load_report(&path)["resident"];
        let categories =
            ["live", "rounding", "pinned", "returnable", "metadata", "code", "data", "stacks", "other"];
        let sum: u64 = categories.iter().map(|category| resident[category].as_u64().unwrap()).sum();
        assert_eq!(resident["total"], sum);
        assert_near(&resident["total"], kib * 1024.0, 0.005);
        assert!(resident["other"].as_f64().unwrap() < MB, "{resident}");
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        path
    });
    jmalloc(["record", "-o", &program.file("100%p"), "true"]).run_failing(125, "still recording");
    assert!(child.wait().unwrap().success());

    let sites = &jmalloc(["diff", "--json", "-", &before, &after]).run_json()["sites"];
    assert_eq!((&sites[0]["function"], sites.as_array().unwrap().len()), (&json!("grows"), 1));
    assert_near(&sites[0]["growth"], 20.0 * MB, 0.35);
    assert_contains(&jmalloc(["diff", &after, &before]).run_ok().stdout, "no call site grew");
    let mixed = jmalloc(["diff", &program.record(&["--all"], &["sites", "1"]), &after]).run_ok().stdout;
    let estimates = mixed.lines().nth(1).unwrap().split_whitespace().map(|word| word.starts_with('~'));
    assert!(estimates.eq([true, false, true, false]), "{mixed}");
    let output = jmalloc(["snapshot", &std::process::id().to_string(), "-o", &before]).capture();
    assert_contains(&output.stderr, "is not being profiled");
}

#[test]
fn symbols_are_escaped_in_every_export() {
    let program = Program::build("hostile_names.c", &["-g"]);
    let recording = program.record(&["--all"], &[]);
    let export = |flags: &[&str]| jmalloc(["report", &recording]).args(flags).run_ok().stdout;
    let [text, stacks, page] = [&[][..], &["--folded", "-"], &["--html", "-"]].map(export);
    assert!(![&text, &stacks, &page].iter().any(|export| export.contains(char::REPLACEMENT_CHARACTER)));
    assert_contains(&text, "onerror=document.title='run'>;\\u{1b}[2J");
    assert_contains(&stacks, "</script></iframe><img src=x onerror=document.title='run'>,\\u{1b}[2J");
    // In the flame graph's frame, the name is escaped twice.
    assert!(page.contains("&lt;img src=x") && page.contains("&amp;lt;img src=x"));
    assert!(!page.contains("<img") && !page.contains("<b>]]"));
    assert!(![text, stacks, page].concat().contains('\x1b'));

    let mut unzipped = Vec::new();
    let pprof = jmalloc(["report", &recording, "--pprof", "-"]).output().unwrap();
    assert!(pprof.status.success());
    flate2::read::GzDecoder::new(&pprof.stdout[..]).read_to_end(&mut unzipped).unwrap();
    assert_contains(&String::from_utf8_lossy(&unzipped), "inuse_space");
    jmalloc(["report", &recording, "--json", &recording]).run_failing(125, "is the recording itself");
}
