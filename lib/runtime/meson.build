sources = files('core_runtime.cpp', 'idle_policies.cpp', 'linger.cpp', 'mailbox.cpp', 'poll_loop.cpp')
external = [threads]
args = packet_path_args
