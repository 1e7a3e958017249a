sources = files(
  'ack_flow.cpp', 'endpoint.cpp', 'peer.cpp', 'requester.cpp', 'requester_completion.cpp',
  'responder.cpp',
)
args = packet_path_args
