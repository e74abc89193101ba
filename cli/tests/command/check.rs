use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::*;

/// Sizes on both sides of each allocation tier's boundary, and one that exceeds the poison limit.
const SIZES: [i64; 10] = [1, 16, 33, 992, 1024, 4096, 70_001, 300_000, 40 << 20, 300 << 20];
const REDZONE: &[&str] = &[];
const GUARD: &[&str] = &["--guard"];

/// Runs the cases of `bugs.cc` under `jmalloc check`.
struct Checker {
    program: Program,
    /// The program that `jmalloc` is run through.
    launcher: &'static str,
}

impl Checker {
    fn new(flags: &[&str]) -> Self {
        Self { program: Program::build("bugs.cc", &[&["-g"], flags].concat()), launcher: "env" }
    }

    /// Returns checkers with and without the kernel's guard regions.
    fn for_each_kernel() -> [Self; 2] {
        static OLD_KERNEL: LazyLock<Program> = LazyLock::new(|| Program::build("old_kernel.c", &[]));
        [Self::new(&[]), Self { launcher: &OLD_KERNEL.path, ..Self::new(&[]) }]
    }

    #[track_caller]
    fn run(&self, mode: &[&str], case: &str, size: i64) -> CheckResult {
        let mut command = Command::new(self.launcher);
        command.arg(ROOT.join("jmalloc")).arg("check").args(mode);
        let output = command.args(["--json", "-", &self.program.path, case, &size.to_string()]).capture();
        let (report, text) = (output.json(), format!("{case} {size}: {}", output.stderr));
        assert_eq!(output.status.code(), Some((report["bugs"] != json!([])).into()), "{text}");
        CheckResult { report, text, completed: output.stdout.contains("survived") }
    }

    /// Asserts that the case causes exactly one error, of `kind`, at `offset` in a block of `size` bytes.
    #[track_caller]
    fn expect(&self, mode: &[&str], case: &str, size: i64, kind: &str, offset: i64) -> CheckResult {
        let result = self.run(mode, case, size);
        let [error] = &result.report["bugs"].as_array().unwrap()[..] else { panic!("{}", result.text) };
        let actual = json!([error["kind"], error["size"], error["offset"]]);
        assert_eq!(actual, json!([kind, size, offset]), "{}", result.text);
        result
    }
}

struct CheckResult {
    report: Value,
    text: String,
    completed: bool,
}

impl CheckResult {
    /// Asserts that the innermost frame of `stack` is in `function`, and has a file and a line.
    #[track_caller]
    fn assert_frame(self, stack: &str, function: &str) -> Self {
        let frame = &self.report["bugs"][0]["stacks"][stack][0];
        let is_in_function = frame["function"].as_str().is_some_and(|name| name.starts_with(function));
        assert!(is_in_function, "{stack}: {}", self.text);
        assert_contains(&self.text, &format!("(bugs.cc:{})", frame["line"]));
        self
    }
}

#[test]
fn correct_program_has_no_errors() {
    let checker = Checker::new(&[]);
    for size in SIZES.into_iter().filter(|&size| size < 100 << 20).chain([0]) {
        for result in [REDZONE, GUARD].map(|mode| checker.run(mode, "none", size)) {
            assert!(result.completed, "{}", result.text);
            assert_eq!(result.report, json!({"bugs": [], "warnings": []}));
        }
    }
}

#[test]
fn one_byte_overrun_and_underrun_are_detected_at_every_size() {
    let checker = Checker::new(&[]);
    for size in SIZES.into_iter().chain([0]) {
        let result = checker.expect(REDZONE, "overrun", size, "overrun", size);
        result.assert_frame("allocated", "make").assert_frame("noticed", "drop");
        checker.expect(REDZONE, "underrun", size, "underrun", -1);
        assert!(checker.expect(REDZONE, "overrun_kept", size, "overrun", size).completed);
    }
    for case in ["overrun_then_realloc", "overrun_aligned", "in_child", "before_fork"] {
        checker.expect(REDZONE, case, 100, "overrun", 100);
    }
    jmalloc(["check", &checker.program.path, "as_nobody", "100"]).run_failing(1, "heap overrun");
}

#[test]
fn linked_library_detects_the_same_errors() {
    for checker in LINK_MODES.map(Checker::new) {
        assert!(checker.run(REDZONE, "none", 100).completed);
        checker.expect(REDZONE, "in_child", 100, "overrun", 100).assert_frame("allocated", "make");
        checker.expect(GUARD, "read_freed", 100, "use_after_free", 0).assert_frame("happened", "peek");
    }
}

#[test]
fn use_after_free_and_double_free_are_detected_at_every_size() {
    let checker = Checker::new(&[]);
    for size in SIZES {
        checker.expect(REDZONE, "write_replaced", size, "use_after_free", 0).assert_frame("freed", "main");
        let result = checker.expect(REDZONE, "double_free", size, "double_free", 0);
        result.assert_frame("happened", "drop").assert_frame("freed", "drop");
    }
    for size in [1, 5000, 40 << 20] {
        let result = checker.expect(REDZONE, "write_freed", size, "use_after_free", size / 2);
        result.assert_frame("allocated", "make").assert_frame("freed", "drop");
        assert!(!checker.expect(REDZONE, "write_freed_then_churn", size, "use_after_free", 0).completed);
    }
    checker.expect(REDZONE, "realloc_freed", 50, "double_free", 0);
    checker.expect(REDZONE, "in_thread", 50, "use_after_free", 0);
}

#[test]
fn invalid_and_mismatched_frees_are_classified() {
    let checker = Checker::new(&[]);
    for (size, mode) in [40, 9000, 40 << 20].into_iter().flat_map(|size| [(size, REDZONE), (size, GUARD)]) {
        checker.expect(mode, "interior", size, "invalid_free", 1).assert_frame("allocated", "make");
        checker.expect(mode, "before", size, "invalid_free", -16);
        for (case, message) in [
            ("new_free", "new and then free"),
            ("malloc_delete", "malloc and then delete"),
            ("array_delete", "new[] and then delete of"),
            ("new_array_delete", "new and then delete[]"),
            ("aligned_delete", "aligned new and then delete"),
            ("wrong_size", &format!("sized delete passes {} bytes", size + 1)),
        ] {
            assert_contains(&checker.expect(mode, case, size, "mismatch", 0).text, message);
        }
    }
    for case in ["stack", "global"] {
        let result = checker.run(REDZONE, case, 1).assert_frame("happened", "drop");
        assert_contains(&result.text, "is not a live block");
    }
}

#[test]
fn guard_pages_fault_at_the_instruction() {
    for checker in Checker::for_each_kernel() {
        let expect = |case, size, kind, offset| checker.expect(GUARD, case, size, kind, offset);
        for size in [0, 16, 4096, 70_000, 40 << 20] {
            assert!(!expect("overrun", size, "overrun", size).assert_frame("happened", "poke").completed);
            let result = expect("read_beyond", size, "overrun", size).assert_frame("happened", "peek");
            assert_contains(&result.text, "read at offset");
            let result = expect("read_freed", size, "use_after_free", 0);
            result.assert_frame("happened", "peek").assert_frame("freed", "drop");
            expect("write_replaced", size + 1, "use_after_free", 0).assert_frame("happened", "poke");
            expect("overrun", size + 3, "overrun", size + 3).assert_frame("noticed", "drop");
            expect("underrun", size, "underrun", -1);
        }
        let crash = jmalloc(["check", "--guard", &checker.program.path, "null", "1"]).capture();
        assert_eq!(crash.status.signal(), Some(libc::SIGSEGV));
    }
}

#[test]
fn guard_mode_continues_past_the_mapping_limit() {
    for checker in Checker::for_each_kernel() {
        checker.expect(GUARD, "crowded", 32, "overrun", 32);
        checker.expect(GUARD, "crowded_first", 32, "overrun", 32).assert_frame("happened", "peek");
    }
}

#[test]
fn environment_variable_aborts_with_a_report() {
    let program = Checker::new(&[]).program;
    let output = program.command(&["write_freed", "8"]).preload().env("JMALLOC_CHECK", "1").capture();
    assert_eq!((output.status.signal(), output.stdout.as_str()), (Some(libc::SIGABRT), "survived\n"));
    assert_contains(&output.stderr, "use after free: write at offset 4 of a block of 8 bytes");
    assert_contains(&output.stderr, "  freed at\n    drop");
}
