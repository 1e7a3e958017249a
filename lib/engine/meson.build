sources = files(
  'completion_queue.cpp', 'control_plane.cpp', 'core.cpp', 'device.cpp', 'device_control.cpp',
  'device_keys.cpp', 'device_slice.cpp', 'device_slice_receive.cpp', 'device_slice_sealed.cpp',
  'engine.cpp', 'gid_table.cpp', 'lane.cpp',
  'plain_flow.cpp', 'queue_pair.cpp', 'session.cpp', 'session_memory.cpp', 'session_qps.cpp',
  'session_queues.cpp', 'session_slice.cpp', 'srq.cpp', 'standard_halves.cpp', 'time_wait.cpp',
  'work_rings.cpp', 'xrcd.cpp',
  'completion_poster.cpp', 'host_interface.cpp', 'ring_fetcher.cpp', 'ring_mirror.cpp',
)
args = packet_path_args
