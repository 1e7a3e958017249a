shared = get_option('datadir')
install_data('spindrift.lua', install_dir: shared / 'spindrift')
install_data('spindrift.bash', rename: 'spindrift', install_dir: shared / 'bash-completion/completions')
install_man('spindrift.1')
foreach template, unit : {'spindrift': 'spindrift', 'spindrift-agent': 'spindrift-agent@'}
  configure_file(input: template + '.service.in', output: unit + '.service',
    install_dir: 'lib/systemd/system',
    configuration: {
      'program': get_option('prefix') / get_option('bindir') / 'spindrift',
      'config': '/etc/spindrift/spindrift.toml',
    },
  )
endforeach

manual = shared / 'doc/spindrift'
install_data('../README.md', install_dir: manual)
foreach folder : ['config', 'doc']
  install_subdir(meson.project_source_root() / folder, install_dir: manual)
endforeach
