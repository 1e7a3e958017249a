sources = files('device.cpp', 'host_mailbox.cpp', 'sysfs_function.cpp')
