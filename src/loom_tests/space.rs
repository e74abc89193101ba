//! State that all arenas and mappings share: the pagemap and the purge policy.

use super::machine::{Thread, explore};
use super::program::{ArenaMode, free, malloc, run_and_verify, run_process};
use crate::allocator::large::Mapping;
use crate::allocator::page_heap::purge_policy::{self, PURGE_POLICY};
use crate::allocator::pagemap::{self, LEAF_SPAN};
use crate::allocator::size_class::MIN_ALIGN;
use crate::util::MIB;

/// The marker and the residency statistics find blocks through the list of leaves.
#[test]
fn new_mapping_is_in_a_listed_leaf_whichever_thread_created_the_leaf() {
    explore(2, &[], || {
        run_process(ArenaMode::PerThread, || {
            let [a, b, _] = Thread::ALL;
            let map_and_find_leaf = || {
                let block = Mapping::new(MIB, MIN_ALIGN, false).unwrap().start;
                assert!(
                    pagemap::iterate_leaves().any(|(start, _)| (start..start + LEAF_SPAN).contains(&block))
                );
            };
            let join = b.spawn(map_and_find_leaf);
            a.run(map_and_find_leaf);
            join();
        })
    });
}

/// An idle program makes no later call that would purge the excess.
#[test]
fn concurrent_frees_purge_down_to_the_limit() {
    explore(2, &[], || {
        run_and_verify(ArenaMode::PerThread, || {
            let [a, b, _] = Thread::ALL;
            let [first, second] = [a, b].map(|thread| thread.run(|| malloc(3 * MIB)));
            PURGE_POLICY.lock().fixed_limit = Some(MIB);
            let join = b.spawn(move || free(second));
            a.run(|| free(first));
            join();
            let dirty_bytes = purge_policy::get_totals().dirty_bytes;
            assert!(dirty_bytes <= MIB, "{dirty_bytes} dirty bytes exceed the limit of {MIB}");
        })
    });
}
