driver_includes = include_directories('.')

subdir('ethdev')
subdir('shim')
subdir('verbs')
