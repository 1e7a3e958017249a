sources = files('in_process_core.cpp')
