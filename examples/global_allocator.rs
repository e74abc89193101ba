//! Uses jmalloc for Rust's allocations. The argument is a number of rounds.

use std::hint::black_box;

#[global_allocator]
static ALLOCATOR: jmalloc::Jmalloc = jmalloc::Jmalloc;

#[repr(align(256))]
#[derive(Clone)]
struct Aligned(u8);

fn main() {
    let rounds = std::env::args().nth(1).map_or(1, |text| text.parse().expect("a number of rounds"));
    let before = jmalloc::thread_counts();
    for _ in 0..rounds {
        let mut zeros = black_box(vec![0u8; 4321]);
        zeros.reserve(10_000);
        let mut aligned = black_box(vec![Aligned(1)]);
        aligned.push(Aligned(2));
        assert!(aligned.as_ptr().is_aligned() && aligned[0].0 == 1 && black_box(zeros)[4320] == 0);
        // SAFETY: the block is freed at once. It is the C library's, and is not counted.
        unsafe { libc::free(black_box(libc::malloc(1))) };
    }
    println!("{:?}", jmalloc::thread_counts().since(&before));
}
