sources = files('syntax.cpp', 'toml_file.cpp', 'toml_nesting.cpp', 'values.cpp')
external = [fmt, toml]
