use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// These cases need input, or have a test of their own.
const SEPARATE_CASES: [&str; 3] = ["another_user", "serve", "deaf_thread"];
/// The cases on which valgrind differs. It does not scan protected pages, treats frames below the stack
/// pointer as dead, reports an inherited block in both processes, stops threads where they hold no pointer,
/// and has stale pointers of its own.
const VALGRIND_EXCLUSIONS: [&str; 6] = [
    "stale_below_a_thread",
    "in_protected_mapping",
    "in_protected_block",
    "below_a_coroutine",
    "forked",
    "allocating_threads",
];

fn build_program(level: &str) -> Program {
    Program::build("leaks.c", &["-g", level])
}

fn list_cases(program: &Program) -> Vec<String> {
    let names = Command::new(&program.path).run_ok().stdout;
    names.lines().filter(|name| !SEPARATE_CASES.contains(name)).map(String::from).collect()
}

fn leaks_command(program: &Program, options: &[&str], case: &str) -> Command {
    jmalloc(["leaks", "--json", "-"].iter().chain(options).chain(&["--", &program.path, case]))
}

/// Parses the bytes and blocks that the program reports that it leaked.
fn parse_expected_leaks(output: &str) -> Value {
    let (bytes, blocks) = output.lines().next().unwrap().split_once(' ').unwrap();
    json!({"bytes": bytes.parse::<u64>().unwrap(), "blocks": blocks.parse::<u64>().unwrap()})
}

fn assert_exact_leaks(program: &Program, case: &str, flags: &[&str]) {
    let output = leaks_command(program, &[], case).capture();
    let (report, context) = (output.json(), format!("{case} {flags:?}: {}", output.stderr));
    assert_eq!(report["lost"], parse_expected_leaks(&output.stdout), "{context}");
    assert_eq!(report["warnings"], json!([]), "{context}");
    assert_eq!(output.status.code(), Some((report["lost"]["blocks"] != 0).into()), "{context}");
    assert_eq!(output.stdout.lines().count(), 2, "{context}");
}

#[test]
fn every_root_is_scanned_and_leak_totals_are_exact() {
    for level in ["-O0", "-O2"] {
        let program = build_program(level);
        for case in list_cases(&program) {
            assert_exact_leaks(&program, &case, &[level]);
        }
    }
}

#[test]
fn linked_library_finds_the_same_leaks() {
    for flags in LINK_MODES {
        let program = Program::build("leaks.c", &[&["-O2"], flags].concat());
        for case in
            ["every_size", "in_unmapped", "quick_exit_", "forked", "main_thread_ended", "joined_thread"]
        {
            assert_exact_leaks(&program, case, flags);
        }
    }
}

#[test]
fn child_with_its_own_malloc_is_reported_as_unchecked() {
    let own = Program::build("own_malloc.c", &[]);
    let report = jmalloc(["leaks", "--json", "-", "--", "sh", "-c", "$0; exit", &own.path]).run_json();
    assert_eq!(report["processes"], 1);
    assert_contains(&report["warnings"].to_string(), "(program) was not checked");
}

#[test]
fn leak_totals_match_valgrind() {
    let program = build_program("-O2");
    for case in list_cases(&program).iter().filter(|case| !VALGRIND_EXCLUSIONS.contains(&case.as_str())) {
        // At valgrind's default heap address, ordinary integers look like pointers into the heap.
        let options = ["--aspace-minaddr=0x200000000", "--fair-sched=yes", "--read-inline-info=no"];
        let output = Command::new("valgrind").args(options).args([&program.path, case]).run_ok();
        let log = output.stderr.replace(',', "");
        let bytes = |label: &str| {
            log.split(label).nth(1).map_or(0, |rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap())
        };
        let leaked_bytes = bytes("definitely lost: ") + bytes("indirectly lost: ");
        assert_eq!(parse_expected_leaks(&output.stdout)["bytes"], leaked_bytes, "{case}: {log}");
    }
}

#[test]
fn indirect_leaks_are_grouped_and_reachable_blocks_are_listed_separately() {
    let program = build_program("-O0");
    let output = leaks_command(&program, &["--reachable"], "indirect").capture();
    let report = output.json();
    let [leak] = report["leaks"].as_array().unwrap().as_slice() else { panic!("{report}") };
    assert_eq!((&leak["bytes"], &leak["indirect"]), (&json!(316), &json!({"blocks": 9, "bytes": 216})));
    let functions: Vec<_> =
        leak["stack"].as_array().unwrap().iter().map(|frame| &frame["function"]).collect();
    assert_eq!(functions, ["lose", "make_root", "indirect", "main"]);
    assert_contains(&output.stderr, "    make_root (leaks.c:");

    let [before, after] =
        ["nothing", "interior"].map(|case| leaks_command(&program, &["--reachable"], case).run_json());
    assert_eq!(after["reachable"]["bytes"], before["reachable"]["bytes"].as_u64().unwrap() + 70000);
    assert_eq!(after["reachable_stacks"][0]["stack"][0]["function"], "interior");
}

#[test]
fn unresponsive_thread_is_reported() {
    let report = leaks_command(&build_program("-O2"), &[], "deaf_thread").run_json();
    assert_eq!(report["lost"]["blocks"], 0);
    assert_contains(&report["warnings"].to_string(), "cannot see the registers of thread");
}

#[test]
fn process_that_changes_user_exits_normally() {
    let program = build_program("-O2");
    let output = jmalloc(["leaks", "--", &program.path, "another_user"]).run_ok();
    assert_eq!(output.stdout, "0 0\n");
    assert!(!output.stderr.contains("not checked"), "{}", output.stderr);
}

#[test]
fn suppressions_match_functions_files_and_modules() {
    let program = build_program("-O0");
    let file = program.directory.path().join("known");
    let run_with_suppressions = |contents: &str| {
        std::fs::write(&file, contents).unwrap();
        leaks_command(&program, &["--suppressions", file.to_str().unwrap()], "indirect").capture()
    };
    for known in
        ["leak:make_root", "\u{feff}# ours\r\n\r\n  LEAK: ^make*t$ \r\n", "leak:leaks.c", "leak:/program$"]
    {
        let output = run_with_suppressions(known);
        assert!(output.status.success(), "{known}: {}", output.stderr);
        assert_eq!(output.json()["suppressed"], json!({"blocks": 10, "bytes": 316}));
    }
    let options = format!("verbosity=0:suppressions={}", file.display());
    leaks_command(&program, &[], "indirect").env("LSAN_OPTIONS", options).run_ok();
    for other in ["", "leak:^root", "leak:make$", "leak:make.root", "leak:make_leaf"] {
        assert_eq!(run_with_suppressions(other).status.code(), Some(1), "{other}");
    }
    let output = run_with_suppressions("leak:a\nrace:b\n");
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(125), ""));
    assert_contains(&output.stderr, "known: line 2");
}

#[test]
fn children_are_checked_and_the_exit_status_is_forwarded() {
    let program = build_program("-O2");
    let script = format!("{0} cycle; {0} cycle; sh -c 'kill -9 $$'; exit 3", program.path);
    let output = jmalloc(["leaks", "--json", "-", "--", "sh", "-c", &script]).capture();
    let report = output.json();
    let leak = report["leaks"].as_array().unwrap().iter().find(|leak| leak["command"][1] == "cycle").unwrap();
    assert_eq!(output.status.code(), Some(3));
    assert_eq!(json!([leak["bytes"], leak["processes"]]), json!([2 * 2039, 2]));
    assert_contains(&report["warnings"].to_string(), "was not checked");
}

#[test]
fn environment_variable_reports_with_or_without_the_command() {
    let program = build_program("-O0");
    let command = program.install_jmalloc("tools");
    let library = command.with_file_name("libjmalloc.so");
    let run =
        |case| program.command(&[case]).env("LD_PRELOAD", &library).env("JMALLOC_LEAKS", "1").run_ok().stderr;
    assert_eq!(run("in_data"), "");
    assert_contains(&run("indirect"), "make_root (leaks.c:");
    std::fs::remove_file(&command).unwrap();
    assert_contains(&run("indirect"), "leak of 316 bytes in 10 blocks\n    /");
}

#[test]
fn running_process_is_checked_without_side_effects() {
    check_running_process(&build_program("-O2"));
    check_running_process(&Program::build("leaks.c", &["-O2", "libjmalloc.a"]));
    jmalloc(["leaks", &std::process::id().to_string()]).run_failing(125, "has no leak checker");
}

fn check_running_process(program: &Program) {
    let (mut server, mut lines) =
        program.command(&["serve"]).preload().env("JMALLOC_LEAKS", "1").spawn_piped();
    let pid = server.id().to_string();
    for _ in 0..10 {
        server.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        let expected = parse_expected_leaks(&lines.next().unwrap());
        wait_until("the server sleeps", || {
            std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") S ")
        });
        let output = jmalloc(["leaks", &pid, "--json", "-"]).capture();
        assert_eq!((output.status.code(), &output.json()["lost"]), (Some(1), &expected));
    }
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
}

#[test]
fn leak_check_combines_with_other_modes() {
    let program = build_program("-O2");
    let recording = program.directory.path().join("recording");
    for (name, value) in [
        ("JMALLOC_CHECK", "1"),
        ("JMALLOC_CHECK", "guard"),
        ("JMALLOC_TRACE", "1"),
        ("JMALLOC_LIMIT", "1G"),
        ("JMALLOC_PROFILE", recording.to_str().unwrap()),
    ] {
        for case in ["every_function", "cycle", "main_thread_ended"] {
            let mut command = leaks_command(&program, &[], case);
            let output = command.env(name, value).env("JMALLOC_PROFILE_INTERVAL", "0").capture();
            assert_eq!(output.json()["lost"], parse_expected_leaks(&output.stdout), "{name}={value} {case}");
        }
    }
    let mut command = leaks_command(&program, &[], "cycle");
    command.env("JMALLOC_BACKEND", "system").run_failing(125, "another allocator");
}
