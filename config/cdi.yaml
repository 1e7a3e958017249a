# Gives a container one of the tenants of tenants.toml, with no change to its image or command.
# Unpack the bundle in /opt, copy this file to /etc/cdi/spindrift.yaml, and see doc/containers.md.
#
#   podman run --user 1001 --device spindrift.local/tenant=training IMAGE ibv_devinfo
cdiVersion: 0.5.0
kind: spindrift.local/tenant

devices:
  - name: training
    containerEdits:
      mounts:
        - hostPath: /run/spindrift/tenants/training
          containerPath: /run/spindrift
          type: bind
          options: [bind, ro, nosuid, nodev, noexec]
  - name: backup
    containerEdits:
      mounts:
        - hostPath: /run/spindrift/tenants/backup
          containerPath: /run/spindrift
          type: bind
          options: [bind, ro, nosuid, nodev, noexec]

containerEdits:
  mounts:
    - hostPath: /opt/spindrift
      containerPath: /opt/spindrift
      type: bind
      options: [bind, ro, nosuid, nodev]
  # These are from `SPINDRIFT_RUN_DIR=/run/spindrift /opt/spindrift/bin/spindrift env`.
  # ASAN_OPTIONS is left out, since it would replace the image's own.
  env:
    - SPINDRIFT_RUN_DIR=/run/spindrift
    - SYSFS_PATH=/run/spindrift/spindrift-sysfs
    - RDMAV_DRIVERS=/opt/spindrift/lib/spindrift/libspindrift
    - LD_PRELOAD=/opt/spindrift/lib/spindrift/libspindrift-shim.so
    - OMPI_MCA_osc_ucx_priority=60
    - MPICH_CH4_OFI_ENABLE_ATOMICS=0
    - NCCL_GIN_TYPE=2
    - NCCL_NET_MERGE_LEVEL=LOC
