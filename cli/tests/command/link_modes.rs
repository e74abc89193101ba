//! Every way to link or preload the library counts calls exactly, and honours the environment variables.

use std::process::Command;

use serde_json::json;

use crate::support::*;

/// Asserts exact counts and fault injection. Returns the trace of a run that shares blocks with libc.
#[track_caller]
fn check_link_mode(program: &Program, environment: &[(&str, &str)]) -> String {
    let command = |arguments: &[&str], variables: &[(&str, &str)]| {
        let mut command = program.command(arguments);
        command.envs(environment.iter().chain(variables).copied());
        command
    };
    let report = |rounds| parse_last_json(&command(&[rounds], &[("JMALLOC_STATS", "json")]).run_ok().stderr);
    assert_eq!(subtract_calls(&report("1002"), &report("2")), expected_calls(1000));
    let without_preload = || environment.iter().copied().filter(|(name, _)| *name != "LD_PRELOAD");
    let killed = |rounds| run(&[&program.path, rounds, "SIGKILL"]).envs(without_preload()).run_json();
    assert_eq!(subtract_calls(&killed("1002"), &killed("2")), expected_calls(1000));

    for fault in [("JMALLOC_LIMIT", "6K"), ("JMALLOC_FAIL_AT", "200")] {
        assert_eq!(command(&["100"], &[fault]).status().unwrap().code(), Some(99), "{fault:?}");
    }
    command(&["2", "cross"], &[]).run_ok();
    command(&["2", "fork"], &[]).run_ok();
    let trace = command(&["2", "cross"], &[("JMALLOC_TRACE", "1")]).run_ok().stderr;
    assert_eq!(trace.matches("] malloc(4321) = 0x").count(), 2, "{trace}");
    trace
}

/// Returns true if the trace includes the call that `strdup` makes inside the C library.
fn includes_libc_calls(trace: &str) -> bool {
    trace.contains("malloc(19)")
}

#[test]
fn preloaded_library_counts_exactly() {
    let library = ROOT.join("libjmalloc.so");
    for backend in ["jmalloc", "system"] {
        let environment = [("LD_PRELOAD", library.to_str().unwrap()), ("JMALLOC_BACKEND", backend)];
        assert!(includes_libc_calls(&check_link_mode(&Program::known_calls(&[]), &environment)));
    }
}

#[test]
fn shared_library_counts_exactly() {
    let search = [("LD_LIBRARY_PATH", ROOT.to_str().unwrap())];
    for flags in [&[][..], &[WRAP_FLAG], &["-include", "jmalloc_override.h"]] {
        let program = Program::known_calls(&[flags, &["-L.", "-ljmalloc"]].concat());
        assert!(includes_libc_calls(&check_link_mode(&program, &search)));
    }
}

#[test]
fn static_library_counts_exactly() {
    for flags in [&[][..], &["-no-pie"], &["-static"], &["-static-pie"]] {
        let program = Program::known_calls(&[flags, &["libjmalloc.a"]].concat());
        assert!(includes_libc_calls(&check_link_mode(&program, &[])));
    }
    check_link_mode(&Program::known_calls(&["libjmalloc.a"]), &[("JMALLOC_BACKEND", "system")]);
}

#[test]
fn static_library_in_a_program_that_only_uses_new() {
    for flags in [&["libjmalloc.a"][..], &["-static", "libjmalloc.a"]] {
        let program = Program::build("only_new.cc", flags);
        let output = Command::new(&program.path).env("JMALLOC_STATS", "json").run_ok();
        assert!(parse_last_json(&output.stderr)["calls"]["free"].as_u64().unwrap() >= 1000);
        let report = run(&[&program.path]).run_json();
        assert!(report["exit_code"] == 0 && report["calls"]["free"].as_u64().unwrap() >= 1000);
    }
}

#[test]
fn wrapped_symbols_count_exactly() {
    assert!(!includes_libc_calls(&check_link_mode(&Program::known_calls(&[WRAP_FLAG, "libjmalloc.a"]), &[])));
    check_link_mode(&Program::known_calls(&[WRAP_FLAG, "-static", "libjmalloc.a"]), &[]);
    // The functions that are not wrapped link in the allocator, and each call is still counted once.
    check_link_mode(&Program::known_calls(&["-Wl,--wrap=malloc,--wrap=free", "libjmalloc.a"]), &[]);
}

#[test]
fn every_linker_accepts_the_static_library() {
    for linker in ["bfd", "gold", "lld"] {
        if which::which(format!("ld.{linker}")).is_err() {
            report_skipped(&format!("ld.{linker} is not installed"));
            continue;
        }
        for flags in [&[][..], &[WRAP_FLAG]] {
            let program =
                Program::known_calls(&[flags, &[&format!("-fuse-ld={linker}"), "libjmalloc.a"]].concat());
            let output = Command::new(&program.path).arg("2").env("JMALLOC_TRACE", "1").run_ok();
            assert_contains(&output.stderr, "malloc(4321)");
        }
    }
}

#[test]
fn linked_and_preloaded_copies_count_and_report_once() {
    for flags in [&["libjmalloc.a"][..], &[WRAP_FLAG, "libjmalloc.a"]] {
        let program = Program::known_calls(flags);
        let variables = [("JMALLOC_TRACE", "1"), ("JMALLOC_STATS", "json")];
        let [output, baseline] =
            ["12", "2"].map(|rounds| run(&[&program.path, rounds]).envs(variables).run_ok());
        assert_eq!(subtract_calls(&output.json(), &baseline.json()), expected_calls(10));
        assert_eq!(output.stderr.matches("malloc(4321)").count(), 12);
        assert_eq!(output.stderr.matches("{\"pid\"").count(), 1);
    }
}

#[test]
fn override_macros_count_exactly() {
    let source = std::fs::read_to_string(ROOT.join("c_tests/command/programs/known_calls.c")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("malloc(4321)")).unwrap();
    for flags in [&[][..], &["-std=c99"], &["-static"]] {
        let program =
            Program::known_calls(&[flags, &["-include", "jmalloc_override.h", "libjmalloc.a"]].concat());
        let trace = check_link_mode(&program, &[]);
        assert!(!includes_libc_calls(&trace));
        assert!(trace.lines().next().unwrap().ends_with(&format!("/known_calls.c:{line}")), "{trace}");
    }
    Program::build("only_new.cc", &["-include", "jmalloc_override.h", "libjmalloc.a"]);
}

#[test]
fn rust_global_allocator_counts_exactly() {
    let build =
        "build --locked --package jmalloc --example global_allocator --message-format=json".split(' ');
    let messages = Command::new(env!("CARGO")).args(build).current_dir(&*ROOT).run_ok().stdout;
    let get_executable = |line| parse_last_json(line)["executable"].as_str().map(String::from);
    let program = messages.lines().find_map(get_executable).unwrap();
    let example = |rounds, name, value| Command::new(&program).arg(rounds).env(name, value).capture();

    let report = |rounds| parse_last_json(&example(rounds, "JMALLOC_STATS", "json").stderr);
    let expected = json!({"malloc": 0, "calloc": 100, "realloc": 100, "aligned": 200, "free": 300, "free_null": 0, "failed": 0});
    assert_eq!(subtract_calls(&report("200"), &report("100")), expected);
    let output = example("100", "JMALLOC_BACKEND", "system");
    assert_contains(&output.stdout, "malloc: 0, calloc: 100, realloc: 100");
    assert_contains(&example("1", "JMALLOC_TRACE", "1").stderr, "calloc(1, 4321) = 0x");
    assert_contains(&example("1", "JMALLOC_LIMIT", "4K").stderr, "memory allocation of 4321 bytes failed");

    // Under `run`, the preloaded copy adds the calls to C's malloc.
    for backend in ["jmalloc", "system"] {
        let both = |rounds| run(&[&program, rounds]).env("JMALLOC_BACKEND", backend).run_json();
        let calls = subtract_calls(&both("200"), &both("100"));
        assert_eq!([&calls["malloc"], &calls["calloc"], &calls["free"]], [100, 100, 400]);
    }
}
