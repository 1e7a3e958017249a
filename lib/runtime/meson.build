sources = files('core_runtime.cpp')
