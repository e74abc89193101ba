//! Builds the library that the command embeds, and puts its path in `EMBEDDED_LIBRARY`.
//!
//! The file is empty under `make`, which turns the feature off, and in a debug build. Both leave the
//! library in the command's directory.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

const CONFIG: &str = ".cargo/config.toml";
const LIBRARY_SOURCES: [&str; 6] = ["src", "format", "exports", "Cargo.toml", "Cargo.lock", CONFIG];

fn main() -> Result<()> {
    let out_directory = PathBuf::from(env::var_os("OUT_DIR").context("OUT_DIR is not set")?);
    let library = if cfg!(feature = "embedded-library") && env::var("PROFILE")? == "release" {
        // Line tables are three quarters of the command, and `cargo install` strips nothing.
        println!("cargo::rustc-link-arg-bins=-Wl,--strip-debug");
        build_library(&out_directory)?
    } else {
        fs::write(out_directory.join("none"), [])?;
        out_directory.join("none")
    };
    println!("cargo::rustc-env=EMBEDDED_LIBRARY={}", library.display());
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

/// Returns the workspace's rustflags, which `cargo install` ignores and a user's flags would override.
fn read_encoded_rustflags(workspace: &Path) -> Result<String> {
    let config: toml::Table = fs::read_to_string(workspace.join(CONFIG))?.parse()?;
    let flags = config.get("build").and_then(|build| build.get("rustflags")).context("no build.rustflags")?;
    Ok(flags.clone().try_into::<Vec<String>>()?.join("\x1f"))
}

fn build_library(out_directory: &Path) -> Result<PathBuf> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for source in LIBRARY_SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }
    let target = env::var("TARGET")?;
    let flags = read_encoded_rustflags(&workspace).with_context(|| format!("cannot read {CONFIG}"))?;
    let status = Command::new(env::var_os("CARGO").context("CARGO is not set")?)
        .args(["build", "--release", "--locked", "--package", "jmalloc-exports", "--target", &target])
        // The outer cargo holds a lock on its own directories.
        .envs([("CARGO_TARGET_DIR", out_directory), ("CARGO_BUILD_BUILD_DIR", out_directory)])
        .envs([("CARGO_PROFILE_RELEASE_DEBUG", "false"), ("CARGO_ENCODED_RUSTFLAGS", &flags)])
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .current_dir(&workspace)
        .status()
        .context("cannot run cargo")?;
    ensure!(status.success(), "cannot build libjmalloc.so: cargo exited with {status}");
    Ok(out_directory.join(target).join("release/libjmalloc.so"))
}
