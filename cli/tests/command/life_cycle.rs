//! The tools cover a process from its first constructor to its last destructor, without side effects.

use std::process::Command;

use serde_json::json;

use crate::profile::{find_site, load_report};
use crate::support::*;

fn build_program(flags: &[&str]) -> Program {
    Program::build("life_cycle.c", &[&["-g"], flags].concat())
}

fn build_library(flags: &[&str]) -> Program {
    Program::build("early_library.c", &[&["-g", "-shared", "-fPIC"], flags].concat())
}

fn build_for_every_link_mode() -> impl Iterator<Item = Program> {
    [&[][..]].into_iter().chain(LINK_MODES).map(build_program)
}

/// Returns the subcommands that start a background thread in the program.
fn background_thread_commands(program: &Program, case: &str) -> [Command; 2] {
    let recording = program.directory.path().join("recording");
    [&["leaks"][..], &["record", "-o", recording.to_str().unwrap()]]
        .map(|tool| jmalloc([tool, &["--", &program.path, case]].concat()))
}

#[test]
fn errors_in_destructors_are_detected() {
    for program in build_for_every_link_mode() {
        let run_tool = |tool, case| jmalloc([tool, "--json", "-", "--", &program.path, case]).run_json();
        assert_eq!(run_tool("check", "destructor")["bugs"][0]["offset"], 40);
        assert_eq!(run_tool("check", "exit_in_destructor")["bugs"][0]["offset"], 40);
        assert_eq!(run_tool("check", "quick_exit")["bugs"][0]["offset"], 40);
        for case in ["destructor", "quick_exit"] {
            assert_eq!(run_tool("leaks", case)["lost"], json!({"blocks": 1, "bytes": 1234}), "{case}");
        }
    }
}

#[test]
fn reports_work_on_a_small_stack() {
    let program = build_program(&[]);
    for (setting, case, expected) in [
        ("JMALLOC_LEAKS=1", "small_exit", "leak of 1234 bytes"),
        ("JMALLOC_LEAKS=1", "small_search", "lose_some"),
        ("JMALLOC_LEAKS=1", "signal_stack", "lose_some"),
        ("JMALLOC_CHECK=1", "small_exit", "write at offset 40"),
        ("JMALLOC_CHECK=1", "signal_stack", "write at offset 40"),
        ("JMALLOC_CHECK=1", "small_bad_free", "free_badly"),
        ("JMALLOC_CHECK=guard", "small_read", "read_past_the_end"),
        ("JMALLOC_STATS=1", "small_exit", "malloc"),
    ] {
        let report = program.directory.path().join(format!("{setting}.{case}"));
        let output = format!("JMALLOC_OUTPUT={}", report.display());
        run(&["env", setting, &output, &program.path, case]).capture();
        let text =
            std::fs::read_to_string(&report).unwrap_or_else(|error| panic!("{setting} {case}: {error}"));
        assert!(text.contains(expected), "{setting} {case}: {text}");
    }
}

#[test]
fn streams_are_flushed_while_a_thread_reads_one() {
    let output = jmalloc(["check", &build_program(&[]).path, "reader"]).capture();
    assert_eq!(output.stdout, "flushed\n");
    assert_contains(&output.stderr, "write at offset 40");
}

#[test]
fn reports_work_at_the_file_descriptor_limit() {
    let program = build_program(&[]);
    let run_tool = |tool, case| jmalloc([tool, "--json", "-", "--", &program.path, case]).run_json();
    assert_eq!(run_tool("leaks", "all_open")["lost"], json!({"blocks": 1, "bytes": 1234}));
    assert_eq!(run_tool("check", "all_open_overrun")["bugs"][0]["offset"], 40);
    assert_eq!(run_tool("check", "all_open_bad_free")["bugs"][0]["offset"], 1);
    for mut command in background_thread_commands(&program, "all_open") {
        assert_eq!(command.capture().stdout, "flushed\n");
    }
    let resident = &load_report(&program.file("recording"))["resident"];
    assert!(resident["code"].as_u64() > Some(0), "{resident}");

    let [mut leaks, _] = background_thread_commands(&program, "none_allowed");
    assert_eq!(leaks.capture().status.code(), Some(125));
}

#[test]
fn linked_library_covers_shared_library_constructors_and_destructors() {
    let library = build_library(&[]);
    let program = build_program(&["libjmalloc.a", "-Wl,--no-as-needed", &library.path]);
    let report = jmalloc(["check", "--json", "-", &program.path, "nothing"]).run_json();
    assert_eq!(report["bugs"][0]["stacks"]["allocated"][0]["function"], "allocate_early");
    let recording = format!("{}.jmp", program.path);
    jmalloc(["record", "--all", "-o", &recording, &program.path, "nothing"]).run_ok();
    assert_eq!(find_site(&load_report(&recording), "allocate_early")["calls"], 1);
}

#[test]
fn process_exits_with_the_last_program_thread() {
    for program in build_for_every_link_mode() {
        for mut command in background_thread_commands(&program, "last_thread") {
            assert_eq!(command.run_ok().stdout, "the handler has run");
        }
    }
    let program = build_program(&["libjmalloc.a"]);
    let [_, mut record] = background_thread_commands(&program, "raw_exit");
    record.env("JMALLOC_LEAKS", "1").run_ok();
}

#[test]
fn background_threads_use_none_of_the_programs_file_descriptors() {
    let program = build_program(&[]);
    for mut command in background_thread_commands(&program, "descriptors") {
        command.run_ok();
    }
}

#[test]
fn plugin_that_links_the_library_can_be_unloaded() {
    let host = build_program(&[]);
    for flags in [&["libjmalloc.a"][..], &[WRAP_FLAG, "libjmalloc.a"]] {
        let plugin = build_library(flags);
        for mode in ["JMALLOC_STATS", "JMALLOC_LEAKS"] {
            host.command(&["unload", &plugin.path]).env(mode, "1").run_ok();
        }
    }
}

#[test]
fn program_run_through_the_loader_is_symbolized() {
    let program = build_program(&[]);
    let headers = Command::new("readelf").args(["-lW", &program.path]).env("LC_ALL", "C").run_ok().stdout;
    let loader = headers.split("interpreter: ").nth(1).unwrap().split(']').next().unwrap();
    let report = jmalloc(["check", "--json", "-", loader, &program.path, "destructor"]).run_json();
    assert_eq!(report["bugs"][0]["stacks"]["allocated"][0]["function"], "main");
}

#[test]
fn system_backend_is_not_reported_as_clean() {
    let program = build_program(&[WRAP_FLAG, "libjmalloc.a"]);
    let (mut child, mut lines) = program.command(&["wait"]).env("JMALLOC_LEAKS", "1").spawn_piped();
    lines.next();
    let output = jmalloc(["leaks", &child.id().to_string()]).capture();
    assert_eq!(output.status.code(), Some(125), "{}", output.stdout);
    assert!(child.wait().unwrap().success());

    let own = Program::build("own_malloc.c", &[]);
    assert_eq!(jmalloc(["check", "env", &own.path]).capture().status.code(), Some(125));
}

#[test]
fn file_size_limit_does_not_kill_the_program() {
    let program = build_program(&[]);
    let script = ["sh", "-c", "ulimit -f 0; exec $0 nothing", &program.path];
    let output = jmalloc(["check"].iter().chain(&script)).capture();
    assert!(output.status.code().is_some_and(|code| code < 128), "{output:?}");
}
