/* The kernel maps a file's pages in groups, up to a whole segment at the first touch. So the code that a
   small process never runs has a segment of its own, which costs it no memory. The unwind tables part it
   from the rest; their index stays below all code, or lld sorts it wrongly. A function goes by the first
   pattern that its mangled name matches. The linker ignores a stale pattern, so c_tests/memory/layout_patterns.c
   checks each one. */
SECTIONS {
  .text.rare : {
    *(.text.*6verify* .text.*16retry_after_trim* .text.*4trim* .text.*13restore_calls* .text.*14resize_mapping*)
    *(.text.*9allocator4walk* .text.*9allocator5large* .text.*9page_heap5purge* .text.*18cross_thread_flush*)
    *(.text.*8deferred* .text.*8prefault*)
    *(.text.*3api5glibc* .text.*3api10extensions* .text.*3api7marking* .text.*16are_defined_here* .text.*9bad_alloc*)
    *(.text.*14LiveAllocation* .text.*8tunables* .text.*18use_system_backend*)
  }
} INSERT BEFORE .init;

SECTIONS {
  .text.common : {
    *(.text.*7jmalloc3sys4mmap* .text.*7jmalloc3sys5mutex* .text.*7jmalloc3sys5glibc*)
    *(.text.*7jmalloc9allocator* .text.*7jmalloc7runtime4init* .text.*7jmalloc7runtime4fork*)
    *(.text.*7jmalloc7runtime8dispatch* .text.*7jmalloc7runtime9lifecycle* .text.*7jmalloc3api*)
    *(.text.*14jmalloc_format8counters* .text.*7jmalloc5start* .text.*10intrinsics* .text.*7jmalloc7forward*)
    *(.text.*9once_cell* .text.*ARGV_INIT_ARRAY*)
  }
} INSERT AFTER .init;

SECTIONS {
  .text.tools : { *(.text.*_ZN* .text.*_R* .text.*rust_*) }
  .eh_frame : { KEEP(*(.eh_frame)) }
} INSERT AFTER .text.rare;

/* The small variables share a page or two, since each page that start-up touches costs a fault. */
SECTIONS {
  .bss.tables : {
    *(.bss.*5ZEROS* .bss.*5EMPTY* .bss.*6SHARED* .bss.*4ROOT* .bss.*10PREDICTORS* .bss.*9IN_FLIGHT* .bss.*10heap_check*)
    *(.bss.*11DESTINATION* .bss.*14RECORDING_FILE* .bss.*9DIRECTORY* .bss.*11FIRST_ARENA*)
  }
} INSERT AFTER .bss;
