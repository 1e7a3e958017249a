sources = files(
  'attribute_check.cpp', 'attributes.cpp', 'context.cpp', 'copy_queue.cpp', 'failure.cpp',
  'queue_pair.cpp', 'requester.cpp', 'requester_completion.cpp', 'responder.cpp',
  'responder_answers.cpp', 'responder_receives.cpp', 'work_request.cpp', 'write_tail.cpp',
)
external = [verbs_headers]
args = packet_path_args
