# In order of dependency: each library may include only those that it lists, and theirs.
layers = [
  ['base', ['quantity', 'text', 'timer'], [], []],
  ['os', ['descriptor', 'mapping', 'memory_map', 'poller', 'process', 'replacement', 'scheduling',
          'socket', 'tcp'], ['base'], []],
  ['wire', ['address', 'channel_header', 'cm_message', 'crc', 'frame', 'greeting', 'icrc', 'mad',
            'opcode', 'record', 'run_builder', 'segment', 'srd', 'steering', 'stretch',
            'telemetry'], ['base'], [isal]],
  ['net', ['encapsulation', 'run_view'], ['wire'], []],
  ['congestion', ['arguments', 'catalogue', 'dcqcn', 'dctcp', 'hpcc', 'nscc', 'plugin', 'shares', 'swift',
                  'timely', 'turns', 'ufab'], ['wire'], []],
  ['spray', ['channel', 'connection', 'connection_data', 'endpoint', 'gatherer', 'negotiation',
             'paths', 'reassembly', 'scoreboard', 'scoreboard_feedback', 'sounding', 'surveyor'],
   ['congestion', 'net'], []],
  ['transport', ['attributes', 'copy_line', 'failure', 'queue_pair', 'requester',
                 'requester_completion', 'responder', 'responder_answers', 'responder_receives',
                 'work_request', 'write_tail'],
   ['congestion', 'wire'], [verbs_headers]],
  ['srd', ['answerer', 'endpoint', 'peer', 'requester', 'requester_completion', 'responder'],
   ['spray', 'transport'], []],
  ['cm', ['connection', 'identifier', 'manager', 'ports', 'queue_pair_attributes'], ['wire'],
   [verbs_headers]],
  ['queue', ['client_queues', 'connection', 'page_map', 'salvage'], ['os'], [verbs_headers]],
  ['memory', ['client_memory', 'keys', 'own_space', 'process_files', 'process_space'],
   ['queue', 'transport'], []],
  ['engine', ['completion_queue', 'connecting', 'core', 'device', 'device_slice',
              'device_slice_receive', 'engine', 'gid_table', 'lane', 'network', 'next_hops',
              'plain_flow', 'queue_pair', 'session', 'session_memory', 'session_queues',
              'session_slice', 'shared_port', 'shared_queue', 'time_wait', 'work_rings',
              'xrc_domain'],
   ['cm', 'memory', 'queue', 'srd'], []],
  ['fabric', ['claims', 'fabric', 'pcap_writer', 'switches', 'topology', 'trunk'], ['os', 'wire'], []],
  ['control', ['capture', 'client', 'cm_channels', 'cm_commands', 'counter_board', 'crew',
               'event_stream', 'failure_log', 'hosted_core', 'run_directory', 'server',
               'server_inspection', 'server_requests', 'statistics', 'sysfs_tree'],
   ['engine', 'fabric'], [fmt, json, threads]],
  ['monitor', ['http_endpoint', 'metrics', 'recorder', 'visitor'], ['control'], []],
  ['kernel', ['diagnoser', 'follower', 'host_network', 'interfaces', 'netlink', 'path_mtu',
              'pause_frames', 'routes', 'sockets'], ['control'], [mnl]],
  ['sim', ['application', 'experiment', 'heap_pool', 'memory', 'offloads', 'plan', 'summary',
           'workload', 'world'],
   ['engine', 'fabric'], []],
]

on_packet_path = ['base', 'wire', 'net', 'congestion', 'spray', 'transport', 'srd', 'memory',
                  'queue', 'engine', 'fabric']

install_headers('congestion/spindrift_cc.h')

lib = {}
lib_includes = include_directories('.')
foreach layer : layers
  name = layer[0]
  sources = []
  foreach stem : layer[1]
    sources += name / stem + '.cpp'
  endforeach
  needs = layer[3]
  foreach lower : layer[2]
    needs += lib[lower]
  endforeach
  args = name in on_packet_path ? packet_path_args : []
  archive = static_library(name, sources, cpp_args: args, include_directories: lib_includes,
                           dependencies: needs)
  lib += {name: declare_dependency(link_with: archive, include_directories: lib_includes,
                                   link_args: args, dependencies: needs)}
endforeach
