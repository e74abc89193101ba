//! `jmalloc run`.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::*;

/// Starts a shell script under `jmalloc run`, and returns the first line that it prints.
fn start_script(script: &str) -> (Child, String) {
    let mut command = jmalloc(["run", "--", "sh", "-c", script]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (child, line)
}

fn assert_rows_sum_to_total(report: &Value) {
    let rows = report["processes"].as_array().unwrap().iter().chain([&report["other_processes"]]);
    let frees: u64 = rows.map(|row| row["calls"]["free"].as_u64().unwrap()).sum();
    assert_eq!(report["calls"]["free"], frees);
}

#[test]
fn counts_are_complete_for_every_exit_mode() {
    let program = Program::known_calls(&[]);
    let normal_exits = [("exit", None), ("_exit", None), ("exec", None)];
    let signals = [("abort", Some(6)), ("SIGINT", Some(2)), ("SIGKILL", Some(9))];
    for (exit_mode, signal) in [normal_exits, signals].concat() {
        let output = run(&[&program.path, "502", exit_mode]).current_dir(&program.directory).capture();
        let report = output.json();
        let baseline = run(&[&program.path, "2", exit_mode]).current_dir(&program.directory).run_json();
        assert_eq!(subtract_calls(&report, &baseline), expected_calls(500), "{exit_mode}");
        assert_eq!((output.status.signal(), &report["signal"]), (signal, &json!(signal)));
        assert_eq!(report["processes"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn totals_match_the_library_report() {
    let program = Program::known_calls(&[]);
    let output = run(&[&program.path, "100"]).env("JMALLOC_STATS", "json").run_ok();
    assert_eq!(output.json()["calls"], parse_last_json(output.stderr.lines().next().unwrap())["calls"]);
}

#[test]
fn every_process_in_a_tree_has_its_own_row() {
    let program = Program::known_calls(&[]);
    let report = run(&["sh", "-c", "$0 10 | $0 30 fork; exit 0", &program.path]).run_json();
    let rows = report["processes"].as_array().unwrap();
    assert_eq!(rows.len(), 4, "{report}");
    assert_rows_sum_to_total(&report);
    let forked = rows.iter().find(|row| row["calls"] == expected_calls(30)).expect("the forked child's row");
    let parent = rows.iter().find(|row| row["pid"] == forked["parent"]).unwrap();
    assert_eq!(parent["command"], json!([program.path, "30", "fork"]));
    assert_eq!(parent["parent"], rows[0]["pid"]);
}

#[test]
fn counter_files_of_exited_processes_are_removed_during_the_run() {
    let script = r#"i=0; while [ $i -lt 300 ]; do /bin/true; i=$((i+1)); done
                    for try in $(seq 100); do set -- "$JMALLOC_RUN"/*; [ $# -lt 10 ] && exit 0; sleep 0.2; done; exit 1"#;
    let report = run(&["sh", "-c", script]).run_json();
    assert!(report["exit_code"] == 0 && report["processes"].as_array().unwrap().len() > 300);
    assert_rows_sum_to_total(&report);
}

#[test]
fn streams_and_exit_status_are_forwarded() {
    let (mut child, _) = start_script("echo ready; read line; echo \"out $line\"; echo err >&2; exit 7");
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"in\n").unwrap();
    let output = Captured::from(child.wait_with_output().unwrap());
    assert_eq!((output.stdout.as_str(), output.status.code()), ("out in\n", Some(7)));
    assert!(output.stderr.starts_with("err\njmalloc: sh -c "));
    assert!(output.stderr.lines().all(|line| line.len() <= 80) && output.stderr.lines().count() <= 24);
}

#[test]
fn signals_and_dispositions_are_forwarded() {
    let (child, _) = start_script("trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(9));

    for setup in ["--ignore-signal=PIPE,CHLD,HUP", "--block-signal=USR1"] {
        let show = ["grep", "^Sig[BI]", "/proc/self/status"];
        let direct = Command::new("env").arg(setup).args(show).run_ok();
        let wrapped = Command::new("env").arg(setup).arg(ROOT.join("jmalloc")).arg("run").args(show).run_ok();
        assert_eq!(wrapped.stdout, direct.stdout);
    }
}

#[test]
fn process_group_signal_is_delivered_once() {
    let script =
        "$| = 1; $SIG{INT} = sub { $n++ }; $SIG{TERM} = sub { exit $n }; print qq(ready\\n); sleep 1 while 1";
    let (mut child, mut lines) = jmalloc(["run", "perl", "-e", script]).process_group(0).spawn_piped();
    lines.next();
    let pause = || std::thread::sleep(std::time::Duration::from_millis(300));
    for (pid, signal) in [(-1, Signal::SIGINT), (1, Signal::SIGINT), (1, Signal::SIGTERM)] {
        pause();
        kill(Pid::from_raw(pid * child.id() as i32), signal).unwrap();
    }
    assert_eq!(child.wait().unwrap().code(), Some(2));
}

#[test]
fn launcher_stops_and_continues_with_the_command() {
    let mut command = jmalloc(["run", "sh", "-c", "kill -TSTP $$; exit 4"]);
    let (mut child, _lines) = command.process_group(0).spawn_piped();
    let process = procfs::process::Process::new(child.id() as i32).unwrap();
    wait_until("jmalloc is stopped", || process.stat().unwrap().state == 'T');
    kill(Pid::from_raw(process.pid), Signal::SIGCONT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(4));
}

#[test]
fn run_directory_is_private_and_removed_even_after_sigkill() {
    for killed in [false, true] {
        let (mut child, directory) = start_script("echo $JMALLOC_RUN; read line");
        let directory = Path::new(&directory);
        let files = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let is_private = |path: PathBuf| path.metadata().unwrap().permissions().mode() & 0o077 == 0;
        assert!(files.chain([directory.into()]).all(is_private));
        if killed {
            child.kill().unwrap();
            wait_until("the directory is removed", || !directory.exists());
        }
        child.wait().unwrap();
        assert!(!directory.exists());
    }
}

#[test]
fn descendant_that_outlives_the_command_is_marked_running() {
    let script = "(: >started; sleep 1; /bin/echo later) & until [ -e started ]; do sleep 0.01; done";
    let directory = tempfile::tempdir().unwrap();
    let output = jmalloc(["run", "sh", "-c", script]).current_dir(&directory).run_ok();
    assert_contains(&output.stderr, "(running)");
    assert_eq!((output.stdout.as_str(), output.stderr.matches("jmalloc:").count()), ("later\n", 1));
}

#[test]
fn exceeding_max_allocs_fails() {
    let program = Program::known_calls(&[]);
    let calls = &run(&[&program.path, "10"]).run_json()["calls"];
    let allocation_count: u64 =
        ["malloc", "calloc", "realloc", "aligned"].iter().map(|name| calls[name].as_u64().unwrap()).sum();
    let limited = |limit: u64| jmalloc(["run", "--max-allocs", &limit.to_string(), &program.path, "10"]);
    limited(allocation_count).run_ok();
    limited(allocation_count - 1).run_failing(1, "over --max-allocs");
}

#[track_caller]
fn assert_fails(command: &mut Command, exit_code: i32, cause: &str) {
    assert_eq!(command.run_failing(exit_code, cause).stderr.lines().count(), 1);
}

#[test]
fn uncountable_command_is_rejected_with_a_cause() {
    assert_fails(&mut run(&["no-such-command\x1b[2J"]), 127, "no-such-command\\u{1b}[2J: command not found");
    assert_fails(&mut run(&["/etc/passwd"]), 126, "Permission denied");
    let mut unwritable = jmalloc(["run", "--json", "/no/such/directory", "true"]);
    assert_fails(&mut unwritable, 125, "cannot write to /no/such/directory");

    let static_program = Program::known_calls(&["-static"]);
    assert_fails(&mut run(&[&static_program.path, "1"]), 125, "statically linked");
    let script = static_program.file("script");
    let write_script = r##"echo "#! $1 1" >$0; chmod +x $0"##;
    Command::new("sh").args(["-c", write_script, &script, &static_program.path]).run_ok();
    assert_fails(&mut run(&[&script]), 125, "statically linked");

    let own_malloc = Program::build("own_malloc.c", &[]);
    assert_fails(&mut run(&[&own_malloc.path]), 125, "has its own malloc");
    let mut limited = jmalloc(["run", "--max-allocs", "99999", "sh", "-c", &own_malloc.path]);
    limited.run_failing(1, "has its own malloc");

    assert_contains(&run(&["true"]).run_ok().stderr, "no calls to malloc or related functions were made");
}

#[test]
fn installation_path_may_have_a_space_and_a_colon() {
    let program = Program::known_calls(&[]);
    assert_counts_killed_program(&program, &program.install_jmalloc("a b:c"), |_| ());
}

#[test]
fn unprivileged_user_can_count_calls_but_not_of_a_setuid_program() {
    if !is_root() {
        return report_skipped("needs root");
    }
    let program = Program::known_calls(&[]);
    let installed = program.install_jmalloc("a b:c");
    assert_counts_killed_program(&program, &installed, |command| _ = command.uid(NOBODY_ID).gid(NOBODY_ID));
    std::fs::set_permissions(&program.path, PermissionsExt::from_mode(0o4755)).unwrap();
    let mut command = Command::new(&installed);
    command.args(["run", &program.path, "2"]).uid(NOBODY_ID).gid(NOBODY_ID).current_dir("/");
    assert_fails(&mut command, 125, "setuid");
}

fn assert_counts_killed_program(program: &Program, jmalloc: &Path, configure: impl Fn(&mut Command)) {
    let [report, baseline] = ["12", "2"].map(|round_count| {
        let mut command = Command::new(jmalloc);
        configure(&mut command);
        command
            .args(["run", "--json", "-", &program.path, round_count, "SIGKILL"])
            .current_dir("/")
            .run_json()
    });
    assert_eq!(subtract_calls(&report, &baseline), expected_calls(10));
}

#[test]
fn low_file_size_limit_causes_only_a_warning() {
    let program = Program::known_calls(&[]);
    let report = run(&["sh", "-c", "ulimit -f 16; $0 10", &program.path]).run_json();
    assert_eq!(report["exit_code"], 0);
    assert_contains(&report["warnings"].to_string(), "could not map their counters");
}
