"""The project's verbs tests in a guest, whose second end is on the peer, across the lossy link.

Both ends are in one process, so the peer serves this guest a function too, with its own agent.
"""

import re

import pytest
from cards import FAR, NEAR
from harness import assert_passed, cases

BOTH = f"""rm -rf /run/both; cp -r {NEAR}/spindrift-sysfs /run/both; cd {FAR}/spindrift-sysfs
cp -r class/infiniband/far /run/both/class/infiniband
cp -r class/infiniband_verbs/uverbs* /run/both/class/infiniband_verbs/uverbs1
cp -r dev/infiniband/uverbs* /run/both/dev/infiniband/uverbs1; chmod -R a+rX /run/both"""
BULKY = "each operation moves exactly its bytes"
SHORT = (BULKY, "atomics return the old", "a bad remote key", "an armed completion queue",
         "a connection carries its private data")
# Only in the lab is an address of 127.0.0.0/8 out of reach.
OF_THE_LAB = "an address with no route"
CASES = [pytest.param(has_key, *case.values, id=f"{'key' if has_key else 'no key'}-{case.id}",
                      marks=() if has_key and case.id.startswith(SHORT) else pytest.mark.long)
         for has_key in (False, True) for case in cases("verbs")
         if not re.search("large" + "|multicast" * has_key, case.values[1])
         and not case.id.startswith(OF_THE_LAB)]


@pytest.fixture(scope="module")
def both_devices(lasting_card):
    lasting_card.configure()
    lasting_card.blue.root.script(BOTH)


@pytest.mark.parametrize("has_key, name, tags", CASES)
def test_case(both_devices, card_rig, has_key, name, tags):
    card_rig.configure(has_key)
    blue = card_rig.blue
    ends = ["SYSFS_PATH=/run/both", "SPINDRIFT_TEST_DEVICE=blue", "SPINDRIFT_TEST_PEER_DEVICE=far",
            f"SPINDRIFT_TEST_PEER_RUN_DIR={FAR}"]
    # A process has one rdma_cm, and nothing resends what is lossless. These stay on the card.
    if "[cm]" in tags or "[lossless]" in tags:
        ends = [f"SPINDRIFT_TEST_ADDRESS={blue.address}"]
    dropped = card_rig.dropped()
    assert_passed(card_rig.shell.run(*blue.user.prefix, "spindrift", "run", "--", "env", *ends,
                                     "verbs-tests", name).stdout)
    assert card_rig.dropped() > dropped or not name.startswith(BULKY)
