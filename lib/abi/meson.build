sources = files('page_map.cpp', 'route_check.cpp', 'salvage.cpp')
external = [verbs_headers]
args = packet_path_args
