# Tests an RDMA program on an ordinary runner, over a network that loses packets. The job fails if
# the program's bytes go round the device. See doc/containers.md.
#
# Copy this file to .github/workflows/. Publish the archive of `tools/package --bundle`, and set the
# repository's variable SPINDRIFT_BUNDLE_URL to its address.
name: RDMA
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: debian:13
    timeout-minutes: 10
    defaults:
      run:
        shell: bash
    steps:
      - name: Install the program under test
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates curl ibverbs-utils

      - name: Install Spindrift
        env:
          BUNDLE_URL: ${{ vars.SPINDRIFT_BUNDLE_URL }}
        run: |
          curl --fail --silent --show-error --location "$BUNDLE_URL" | tar -xz -C /opt
          echo /opt/spindrift/bin >>"$GITHUB_PATH"

      # Put your own tests in place of the script. They get the devices spindrift0 and spindrift1.
      - name: Test
        run: |
          spindrift lab --loss 1% --require-traffic 1M -- bash -e <<'SCRIPT'
          ibv_rc_pingpong -d spindrift0 -g 0 -c &
          until ibv_rc_pingpong -d spindrift1 -g 0 -c 127.0.0.1; do
            kill -0 $!  # The client is tried again only while the server is there.
            sleep 1
          done
          wait $!
          SCRIPT
