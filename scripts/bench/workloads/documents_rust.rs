//! The job of documents_c.c, with the standard library's types.
//!
//!     documents_rust POOL STEPS

#[cfg(feature = "jmalloc")]
#[global_allocator]
static ALLOCATOR: jmalloc::Jmalloc = jmalloc::Jmalloc;

const DEPTH: u32 = 3;
const MAX_CHILDREN: usize = 8;
const MIN_TEXT: usize = 4;
const TEXT_DOUBLINGS: usize = 6;

#[derive(Clone, Default)]
#[repr(align(64))]
struct Lane([f32; 16]);

#[derive(Clone, Default)]
struct Value {
    text: String,
    lanes: Vec<Lane>,
    children: Vec<Value>,
}

impl Value {
    fn weight(&self) -> usize {
        let numbers: usize = self.lanes.iter().map(|lane| lane.0.len()).sum();
        self.text.len() + numbers + self.children.iter().map(Self::weight).sum::<usize>()
    }
}

fn random_below(state: &mut u64, bound: usize) -> usize {
    *state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
    ((*state >> 32) as usize * bound) >> 32
}

fn build(state: &mut u64, depth: u32) -> Value {
    let min_length = MIN_TEXT << random_below(state, TEXT_DOUBLINGS);
    let mut value =
        Value { text: "a".repeat(min_length + random_below(state, min_length)), ..Value::default() };
    for _ in 0..if depth > 0 { random_below(state, MAX_CHILDREN) } else { 0 } {
        value.children.push(build(state, depth - 1));
        value.lanes.push(Lane::default());
    }
    value
}

fn main() {
    let numbers: Vec<usize> = std::env::args().skip(1).map(|word| word.parse().expect("a number")).collect();
    let [size, steps] = numbers[..] else { panic!("usage: documents_rust POOL STEPS") };
    let (mut pool, mut state, mut weight) = (vec![Value::default(); size], 1, 0);
    for _ in 0..steps {
        let value = build(&mut state, DEPTH);
        weight += value.weight();
        pool[random_below(&mut state, size)] = value.clone();
        pool[random_below(&mut state, size)] = value;
    }
    println!("{weight}");
}
