"""The project's verbs tests in a guest, whose second end is on the peer, across the lossy link.

Both ends are in one process, so the peer serves this guest a function too, with an agent of its own.
"""

import pytest
from cards import PEERS_FUNCTION
from dpu.places import Service
from harness import assert_passed, cases, eventually

NEAR, FAR = "/run/spindrift", "/run/far"
BOTH = f"""rm -rf /run/both; cp -r {NEAR}/spindrift-sysfs /run/both; cd {FAR}/spindrift-sysfs
cp -r class/infiniband/far /run/both/class/infiniband
cp -r class/infiniband_verbs/uverbs* /run/both/class/infiniband_verbs/uverbs9
cp -r dev/infiniband/uverbs* /run/both/dev/infiniband/uverbs9; chmod -R a+rX /run/both"""
SHORT = ("lists gather and scatter", "atomics return the old", "a bad remote key",
         "an armed completion queue", "a connection carries its private data")
CASES = [pytest.param(*case.values, id=case.id,
                      marks=() if case.id.startswith(SHORT) else pytest.mark.long)
         for case in cases("verbs")
         if not any(tag in case.values[1] for tag in ("[unpinned]", "[large]"))]


@pytest.fixture(scope="module", params=[pytest.param(False, marks=pytest.mark.long), True],
                ids=["no key", "key"])
def card(lasting_card, request):
    lasting_card.configure(request.param)
    blue = lasting_card.blue
    agent = Service(blue.guest.root.within("env", f"SPINDRIFT_RUN_DIR={FAR}"),
                    lasting_card.work / "far-agent.log", "spindrift", "agent", "--function",
                    PEERS_FUNCTION, "--user", "user")
    agent.wait_for("ready in")
    blue.root.script(BOTH)
    dropped = lasting_card.dropped()
    yield lasting_card
    assert agent.stop() == 0
    eventually(lambda: not lasting_card.peer.stat()["clients"])
    print("dropped", lasting_card.dropped() - dropped)


@pytest.mark.parametrize("name, tags", CASES)
def test_case(card, card_rig, name, tags):
    ends = ["SYSFS_PATH=/run/both", "SPINDRIFT_TEST_DEVICE=blue", "SPINDRIFT_TEST_PEER_DEVICE=far",
            f"SPINDRIFT_TEST_PEER_RUN_DIR={FAR}"]
    # A process has one rdma_cm, and nothing resends what is lossless. These stay on the card.
    if "[cm]" in tags or "[lossless]" in tags:
        ends = [f"SPINDRIFT_TEST_ADDRESS={card.blue.address}"]
    if "[multicast]" in tags and card.settings[0]:
        return
    assert_passed(card.shell.run(*card.blue.user.prefix, "spindrift", "run", "--", "env", *ends,
                                 "verbs-tests", name).stdout)
