//! The output files and pipes of every subcommand: neither a mistaken argument nor a failure destroys a file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::*;

/// Returns a shell command in the program's directory, with `jmalloc` on its `PATH`.
fn shell(program: &Program, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("PATH=\"$0:$PATH\"; {script}")]).arg(&*ROOT).current_dir(&program.directory);
    command
}

#[test]
fn mistaken_argument_or_failure_overwrites_no_file() {
    let program = Program::known_calls(&[]);
    let path = |name| program.directory.path().join(name);
    shell(&program, "jmalloc record -o r.jmp ./program 1 && jmalloc lab tour --save t.rep").run_ok();
    for (name, text) in [("script", "true\n"), ("old", "kept\n"), ("broken", "#!/no/such/shell\n")] {
        fs::write(path(name), text).unwrap();
    }
    fs::set_permissions(path("broken"), PermissionsExt::from_mode(0o755)).unwrap();
    let contents =
        || ["program", "r.jmp", "t.rep", "script", "old", "broken"].map(|name| fs::read(path(name)).unwrap());
    let before = contents();
    let cases = [
        ("run --json ./program true", "it is a program"),
        ("record -o ./broken true", "it is a program"),
        ("record -o script sh script", "named in the command"),
        ("check --json script sh ./script", "named in the command"),
        ("leaks --json r.jmp -- true", "it is a recording"),
        ("lab --html t.rep", "it is a trace"),
        ("diff --json ./r.jmp r.jmp r.jmp", "is the recording itself"),
        ("report r.jmp --json new --html ./new", "two outputs go to ./new"),
        ("report r.jmp --json - --folded /dev/stdout", "two outputs go to stdout"),
        ("report r.jmp --json old --html no/such/directory", "cannot write to no/such/directory"),
        ("report r.jmp --json old --pid 1", "it has no process 1"),
        ("record -o r.jmp ./broken", "its interpreter is not found"),
    ];
    for (arguments, reason) in cases {
        let output = shell(&program, &format!("jmalloc {arguments}")).capture();
        assert_contains(&output.stderr, reason);
        assert!(!output.status.success() && contents() == before, "{arguments}");
    }
}

#[test]
fn longer_output_file_is_truncated() {
    let program = Program::known_calls(&[]);
    let script = "seq 99999 | tee out > r.jmp; jmalloc record -o r.jmp true && \
                  jmalloc report r.jmp --json out > /dev/null && cat out";
    assert_eq!(shell(&program, script).run_json()["complete"], true);
}

#[test]
fn recording_can_be_piped() {
    let program = Program::known_calls(&[]);
    let record = "jmalloc record --all -o - sh -c 'echo said; ./program 100'";
    for input in ["-", "/dev/stdin"] {
        let output = shell(&program, &format!("{record} | jmalloc report --json - {input}")).run_ok();
        assert!(output.json()["totals"]["calls"].as_u64().unwrap() > 800);
        assert_contains(&output.stderr, "said\n");
        let lab = format!("{record} | jmalloc lab --index rbtree --json - {input}");
        assert!(shell(&program, &lab).run_json()[0]["operations"].as_u64().unwrap() > 800);
    }
    let endless = shell(&program, "yes | jmalloc report -").capture();
    assert_contains(&endless.stderr, "cannot read stdin: it is not a jmalloc recording");
}

#[test]
fn recording_can_be_moved_or_removed_while_it_is_written() {
    let program = Program::known_calls(&[]);
    let removed = shell(&program, "jmalloc record -o r.jmp sh -c 'rm r.jmp'").run_ok();
    assert_contains(&removed.stderr, "r.jmp was removed");
    let script = "jmalloc record --all -o r.jmp sh -c './program 1; mv r.jmp moved' && rm program && \
                  jmalloc report --json - moved";
    assert_eq!(shell(&program, script).run_json()["notices"], serde_json::json!([]));
}
