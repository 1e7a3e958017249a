sources = files('page_map.cpp', 'salvage.cpp')
external = [verbs_headers]
args = packet_path_args
