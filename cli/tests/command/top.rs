//! `jmalloc top`.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::*;

/// A `known_calls` process that loops with 20 MiB live.
struct Target {
    child: Child,
    pid: String,
}

impl Target {
    fn start(command: &mut Command) -> Self {
        let (child, mut lines) = command.args(["2", "spin"]).spawn_piped();
        Self { child, pid: lines.next().unwrap() }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.pid.parse().unwrap()), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

#[track_caller]
fn assert_samples(target: &Target) {
    let sample = jmalloc(["top", "--interval", "0.5", "--json", "-", &target.pid]).run_json();
    let get_value = |pointer| sample.pointer(pointer).unwrap().as_u64().unwrap();
    assert!((1..get_value("/calls/calloc")).contains(&get_value("/recent_calls/calloc")), "{sample}");
    assert!((20 << 20..21 << 20).contains(&get_value("/live_bytes")), "{sample}");
    assert!(get_value("/resident_bytes") > 0, "{sample}");
    assert!(get_value("/size_classes/0/recent_allocations") > 0);
}

#[test]
fn process_under_run_is_sampled_through_its_counter_file() {
    let program = Program::known_calls(&[]);
    let target = Target::start(&mut jmalloc(["run", &program.path]));
    assert_samples(&target);
    assert_contains(&jmalloc(["top", "--interval", "0.1", &target.pid]).run_ok().stdout, "live 20.0 MiB");
    let launcher = target.child.id().to_string();
    let sample = jmalloc(["top", "--interval", "0.1", "--json", "-", &launcher]).run_json();
    assert_eq!(sample["pid"].to_string(), target.pid);
}

#[test]
fn other_process_is_sampled_through_its_memory() {
    let (dynamic_program, static_program) =
        (Program::known_calls(&[]), Program::known_calls(&["-static", "-s", "libjmalloc.a"]));
    let preloaded = Target::start(Command::new(&dynamic_program.path).preload());
    if !is_root() || std::fs::File::open(format!("/proc/{}/mem", preloaded.pid)).is_err() {
        return report_skipped("needs root, and permission to read another process's memory");
    }
    assert_samples(&preloaded);
    assert_samples(&Target::start(&mut Command::new(&static_program.path)));
    let without_jmalloc = Target::start(&mut Command::new(&dynamic_program.path));
    assert_contains(&jmalloc(["top", &without_jmalloc.pid]).capture().stderr, "does not run on jmalloc");
}

#[test]
fn unreadable_or_missing_process_is_rejected_with_a_cause() {
    let program = Program::known_calls(&[]);
    let mut unprivileged = Command::new(program.install_jmalloc("bin"));
    if is_root() {
        unprivileged.uid(NOBODY_ID).gid(NOBODY_ID);
    }
    assert_contains(&unprivileged.args(["top", "1"]).capture().stderr, "ptrace rules");
    assert_contains(&jmalloc(["top", "99999999"]).capture().stderr, "there is no process 99999999");
}

#[test]
fn terminal_view_draws_outlives_the_process_and_quits() {
    let program = Program::known_calls(&[]);
    let target = Target::start(&mut jmalloc(["run", &program.path]));

    let prefix = ["-f", "/dev/null", "-S", &program.file("tmux")];
    let tmux = |arguments: &[&str]| Command::new("tmux").args(prefix).args(arguments).run_ok().stdout;
    let wait_for_text = |text: &str| {
        wait_until(&format!("the pane shows {text:?}"), || tmux(&["capture-pane", "-p"]).contains(text))
    };

    let command = ROOT.join("jmalloc");
    let run_in_tmux = |arguments: &[&str], script: &str, target: &Target| {
        tmux(&[arguments, &["sh", "-c", script, command.to_str().unwrap(), &target.pid]].concat())
    };
    let script = r#""$0" top --interval 0.1 $1; echo "status $?"; sleep 60"#;
    run_in_tmux(&["new-session", "-d", "-x", "80", "-y", "24"], script, &target);
    for text in ["live 20.0 MiB", "per second", "allocations/s", "8.0 KiB"] {
        wait_for_text(text);
    }
    tmux(&["resize-window", "-x", "5", "-y", "3"]);
    wait_for_text("jmal");
    tmux(&["resize-window", "-x", "100", "-y", "30"]);
    drop(target);
    wait_for_text("the process has exited");
    tmux(&["send-keys", "q"]);
    wait_for_text("status 0");

    // `top` also exits when its terminal is closed, even if it ignores SIGHUP.
    let target = Target::start(&mut jmalloc(["run", &program.path]));
    let script = r#"trap "" HUP; exec "$0" top $1"#;
    let pid = run_in_tmux(&["new-window", "-P", "-F", "#{pane_pid}"], script, &target);
    let top = procfs::process::Process::new(pid.trim().parse().unwrap()).unwrap();
    wait_for_text("q quits");
    tmux(&["kill-server"]);
    wait_until("top exits", || !top.is_alive());
}
