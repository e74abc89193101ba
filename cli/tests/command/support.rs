use std::borrow::BorrowMut;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const WRAP_FLAG: &str = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=free,\
                        --wrap=posix_memalign,--wrap=aligned_alloc,--wrap=memalign";
/// The flags for each way to link the library. The command also preloads it into dynamic executables.
pub const LINK_MODES: [&[&str]; 4] = [
    &["libjmalloc.a"],
    &[WRAP_FLAG, "libjmalloc.a"],
    &["-static", "-Wl,--eh-frame-hdr,--no-fatal-warnings", "libjmalloc.a"],
    &["-static-pie", "-Wl,--no-fatal-warnings", "libjmalloc.a"],
];
pub const NOBODY_ID: u32 = 65534;

/// The root of the repository, after `make` has run in it.
pub static ROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    Command::new("make").env_remove("MAKEFLAGS").current_dir(root).run_ok();
    root.into()
});

/// Reports that the current test cannot run. Unlike `eprintln!`, this is not captured by the test harness.
pub fn report_skipped(reason: &str) {
    let thread = std::thread::current();
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("test"));
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// The result of a command that has exited.
#[derive(Debug)]
pub struct Captured {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Captured {
    /// Parses the last line of stdout.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert!(!self.stdout.is_empty(), "{}", self.stderr);
        parse_last_json(&self.stdout)
    }
}

impl From<Output> for Captured {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { status: output.status, stdout, stderr }
    }
}

pub trait TestCommand: BorrowMut<Command> {
    fn capture(&mut self) -> Captured {
        self.borrow_mut().output().unwrap().into()
    }

    /// Runs the command, and asserts that it succeeds.
    #[track_caller]
    fn run_ok(&mut self) -> Captured {
        let output = self.capture();
        assert!(output.status.success(), "{:?}: {output:?}", self.borrow_mut());
        output
    }

    /// Runs the command whatever its status, and parses the last line of its stdout.
    #[track_caller]
    fn run_json(&mut self) -> Value {
        self.capture().json()
    }

    /// Runs the command, and asserts its exit code and that its stderr contains `message`.
    #[track_caller]
    fn run_failing(&mut self, exit_code: i32, message: &str) -> Captured {
        let output = self.capture();
        assert!(output.status.code() == Some(exit_code) && output.stderr.contains(message), "{output:?}");
        output
    }

    fn preload(&mut self) -> &mut Command {
        self.borrow_mut().env("LD_PRELOAD", ROOT.join("libjmalloc.so"))
    }

    /// Starts the command with pipes for stdin and stdout, and returns it with the lines of its stdout.
    fn spawn_piped(&mut self) -> (Child, impl Iterator<Item = String> + use<Self>) {
        let command = self.borrow_mut().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        (child, lines)
    }
}

impl TestCommand for Command {}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "no {expected:?} in:\n{text}");
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn jmalloc<T: AsRef<OsStr>>(arguments: impl IntoIterator<Item = T>) -> Command {
    let mut command = Command::new(ROOT.join("jmalloc"));
    command.args(arguments);
    command
}

/// Returns a `jmalloc run` command that writes its JSON to stdout.
pub fn run(command: &[&str]) -> Command {
    jmalloc(["run", "--json", "-", "--"].iter().chain(command))
}

#[track_caller]
pub fn parse_last_json(text: &str) -> Value {
    serde_json::from_str(text.lines().last().unwrap_or("")).unwrap_or_else(|_| panic!("no JSON in:\n{text}"))
}

/// Returns the call counts of `report` minus those of `baseline`.
pub fn subtract_calls(report: &Value, baseline: &Value) -> Value {
    let difference = |(name, calls): (&String, &Value)| {
        (name.clone(), json!(calls.as_i64().unwrap() - baseline["calls"][name].as_i64().unwrap()))
    };
    Value::Object(report["calls"].as_object().unwrap().iter().map(difference).collect())
}

/// Returns the call counts of `round_count` rounds of `known_calls.c`.
pub fn expected_calls(round_count: u64) -> Value {
    json!({"malloc": 2 * round_count, "calloc": round_count, "realloc": 2 * round_count, "aligned": 3 * round_count, "free": 6 * round_count, "free_null": round_count, "failed": 0})
}

/// A program from `c_tests/command/programs`, built in a world-readable directory.
pub struct Program {
    pub path: String,
    pub directory: TempDir,
}

impl Program {
    /// `flags` follow the source file. Paths in them are relative to the root of the repository.
    #[track_caller]
    pub fn build(source: &str, flags: &[&str]) -> Self {
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        let directory = tempfile::Builder::new().permissions(readable).tempdir().unwrap();
        let path = directory.path().join("program").to_str().unwrap().to_string();
        let mut compiler = Command::new(if source.ends_with(".cc") { "c++" } else { "cc" });
        compiler.args(["-O1", "-fno-builtin", "-pthread", "-Iinclude"]);
        compiler.args(["-Wall", "-Wextra", "-Werror", "-Wl,--fatal-warnings"]);
        compiler.args([&format!("c_tests/command/programs/{source}"), "-o", &path]).args(flags);
        compiler.current_dir(&*ROOT).run_ok();
        Self { path, directory }
    }

    #[track_caller]
    pub fn known_calls(flags: &[&str]) -> Self {
        Self::build("known_calls.c", flags)
    }

    /// Returns the path of `name` in the program's directory.
    pub fn file(&self, name: &str) -> String {
        self.directory.path().join(name).to_str().unwrap().into()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments);
        command
    }

    /// Copies the command and the library to `subdirectory`, and returns the command's path.
    pub fn install_jmalloc(&self, subdirectory: &str) -> PathBuf {
        let destination = self.directory.path().join(subdirectory);
        // With `fs::copy`, another thread's child could inherit the open file and cause ETXTBSY.
        let mut install = Command::new("install");
        install.args(["-D", "jmalloc", "libjmalloc.so", "-t"]).arg(&destination).current_dir(&*ROOT).run_ok();
        destination.join("jmalloc")
    }
}
