# For tools/bench.
executable('core-distance', 'main.cpp', dependencies: [lib['os'], threads])
