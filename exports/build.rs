//! Linker flags for libjmalloc.so.

fn main() {
    // initfirst: fork handlers prepare in reverse order of registration, and ours must be last,
    // since another's may wait for a thread that is allocating.
    // nodelete: threads keep pointers to our destructor.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,nodelete");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libjmalloc.so.{}", env!("CARGO_PKG_VERSION_MAJOR"));
    println!("cargo::rustc-link-arg-cdylib=-T{}/layout.ld", env!("CARGO_MANIFEST_DIR"));
    for declaration in
        include_str!("src/intrinsics.rs").lines().filter_map(|line| line.strip_prefix("    fn "))
    {
        let (name, _) = declaration.split_once('(').expect("a function declaration");
        println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap={name}");
    }
    println!("cargo::rerun-if-changed=layout.ld");
}
