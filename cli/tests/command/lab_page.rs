//! The HTML pages of `jmalloc lab` and `jmalloc report`, in Chromium.

use std::process::Command;

use serde_json::{Value, json};

use crate::lab::Workspace;
use crate::support::*;

const PRELUDE: &str = r#"
    const all = (selector) => [...document.querySelectorAll(selector)];
    const texts = (selector) => all(selector).map((found) => found.textContent);
    const press = (key) => document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    const choose = (selector, value) => Object.assign(all(selector)[0], { value }).dispatchEvent(new Event("change"));
"#;

/// Opens the file `page` at `fragment`, runs `script` after it loads, and returns the script's result.
#[track_caller]
fn evaluate_in_browser(workspace: &Workspace, fragment: &str, script: &str) -> Value {
    let probe = format!(
        "<script>onload = async () => {{ document.body.textContent = \
         '\\nresult ' + JSON.stringify(await (async () => {{ {PRELUDE} {script} }})()) + '\\n' }}</script>"
    );
    let path = workspace.0.path().join("probed.html");
    std::fs::write(&path, workspace.read("page") + &probe).unwrap();
    let Captured { stdout: dom, stderr: log, .. } = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"])
        .args(["--window-size=1300,900", "--enable-logging=stderr", "--virtual-time-budget=5000"])
        .arg(format!("--user-data-dir={}", workspace.0.path().join("browser").display()))
        .args(["--dump-dom", &format!("file://{}#{fragment}", path.display())])
        .run_ok();
    assert!(!log.contains(":CONSOLE"), "{log}");
    let result = dom.lines().find_map(|line| line.strip_prefix("result ")).expect("the script's result");
    parse_last_json(&result.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
}

#[test]
fn lab_page_steps_through_splits_and_merges() {
    let (workspace, name) = (Workspace::new(), "<img src=x onerror=document.title=1><!--<script>");
    workspace.write_trace(name, &["a 0 500", "a 1 8", "a 2 200", "a 3 8", "f 2", "f 0", "a 4 100", "f 1"]);
    workspace.lab(&[name, "--html", "page"]).run_ok();
    let script = r##"
        const lists = () => [texts("#left .index .chip"), texts("#right .index .chip")];
        const actual = { names: [document.title, ...texts("#trace option")], linked: lists() };
        press("d");
        actual.split = [...texts("#operation"), texts("#left .explanation li").at(-1), texts("#right .explanation li").at(-1)];
        document.getElementById("merge").click();
        actual.merged = [texts("#left .explanation li").at(-1), texts("#left .detail .modified")];
        press("ArrowLeft");
        press("ArrowLeft");
        actual.back = lists();
        choose("#right .design", "rbtree best");
        await new Promise((done) => setTimeout(done, 1000));
        actual.tree = [texts("#right .tree .chip"), all("#right .red").length, location.hash];
        actual.isSideBySide = all("#left")[0].getBoundingClientRect().right < all("#right")[0].offsetLeft;
        return actual;
    "##;
    let actual = evaluate_in_browser(&workspace, "step=6&left=explicit+first&right=segregated+best", script);
    let lists = json!([["512", "208", "3,344"], ["208", "512", "3,344"]]);
    let expected = json!({
        "names": ["Malloc lab", name],
        "linked": lists,
        "split": [
            "#4 = malloc(100)",
            "Split it: keep 112 bytes, and free the other 400.",
            "Split it: keep 112 bytes, and free the other 96.",
        ],
        "merged": ["Merge two free neighbours at 128: 400 + 224 = 624 bytes.", ["free624"]],
        "back": lists,
        "tree": [["208", "512", "3,312"], 2, "#trace=0&left=explicit+first&right=rbtree+best&step=6"],
        "isSideBySide": true,
    });
    assert_eq!(actual, expected);
}

#[test]
fn lab_page_shows_a_free_of_null() {
    let workspace = Workspace::new();
    std::fs::write(workspace.0.path().join("t"), "0\n1\n2\n0\na 0 8\nf -1\n").unwrap();
    assert_eq!(workspace.run_for_rows(&["t", "--html", "page", "--with", "jmalloc"])[10]["operations"], 2);
    let script = r##"return [texts("#operation"), texts("#left .explanation li")];"##;
    let actual = evaluate_in_browser(&workspace, "step=2", script);
    assert_eq!(actual, json!([["free(NULL)"], ["Freeing the null pointer does nothing."]]));
}

#[test]
fn lab_page_matches_the_measurements() {
    let workspace = Workspace::new();
    let rows = workspace.run_for_rows(&["tour", "sqlite", "--html", "page"]);
    let script = r##"
        return texts("#trace option").flatMap((trace) => {
            choose("#trace", trace);
            return all("#left option").map(({ value }) => {
                choose("#left .design", value);
                press("Home");
                for (let step = 0; step < (trace === "tour" ? 29 : 2); step++) press("ArrowRight");
                document.getElementById("peak").click();
                press("End");
                return texts("#left .totals b").slice(0, 2).map((text) => Number(text.replace(/[,%]/g, "")));
            });
        });
    "##;
    let actual = evaluate_in_browser(&workspace, "trace=nonsense&step=-4", script);
    assert_eq!(actual.as_array().unwrap().len(), rows.len());
    for (actual, row) in actual.as_array().unwrap().iter().zip(&rows) {
        let error = actual[1].as_f64().unwrap() - 100.0 * row["utilisation"].as_f64().unwrap();
        assert!(actual[0] == row["heap_bytes"] && error.abs() < 0.051, "{actual} {row}");
    }
}

#[test]
fn profile_page_escapes_symbols_and_switches_graphs() {
    let (workspace, program) = (Workspace::new(), Program::build("hostile_names.c", &["-g"]));
    jmalloc(["record", "--all", "-o", "r.jmp", &program.path]).current_dir(&workspace.0).run_ok();
    jmalloc(["report", "r.jmp", "--html", "page"]).current_dir(&workspace.0).run_ok();
    let script = r#"
        const visible = () => all("iframe").filter((frame) => getComputedStyle(frame).visibility === "visible");
        const graph = () => visible().map((frame) => frame.contentDocument.querySelector("svg #title").textContent);
        const first = graph();
        all("label[for=calls]")[0].click();
        const documents = [document, ...all("iframe").map((frame) => frame.contentDocument)];
        const ranName = documents.some((one) => one.title === "run" || one.querySelector("img"));
        return [first, graph(), ranName, texts("td").some((text) => text.includes("<img src=x"))];
    "#;
    let actual = evaluate_in_browser(&workspace, "", script);
    assert_eq!(actual, json!([["Stacks by allocated"], ["Stacks by calls"], false, true]));
}
