"""The benchmark harness.

cli          options, and the order of the steps
build        the workloads and the peers
allocators   the libraries under test
suites       the list of workloads
measure      one process under one allocator; redis and startup hold the special cases
runner       interleaved runs, and progress
results      raw samples, and their JSON; host describes the machine
ratios       the definition of every ratio
report       results as tables; tables renders them
docs, chart  the generated part of docs/performance.md, and its chart
overhead     the tables of docs/overhead.md; interfaces has those for integration methods and subcommands
"""
