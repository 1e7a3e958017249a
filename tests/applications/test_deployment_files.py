"""The examples in config/, before the programs that would be given them."""

import json

import pytest
from harness import ROOT, await_server
from packages import from_conda

pytestmark = pytest.mark.long
TOKEN = "only-for-this-test"


@pytest.fixture
def kubectl(machine):
    """Of an API server that has no nodes. Its default namespace enforces `restricted`."""
    tools = from_conda("kubernetes", "etcd", "kubernetes-server", "kubernetes-client")
    host, directory = machine.namespace(), machine.shell.directory
    (directory / "tokens").write_text(f"{TOKEN},tester,1,system:masters\n")
    host.run("openssl genrsa -out accounts.key 2048")
    host.watch(f"{tools}/etcd --data-dir etcd")
    server, log = host.watch(
        f"{tools}/kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certificates "
        "--bind-address=127.0.0.1 --advertise-address=198.18.0.1 --endpoint-reconciler-type=none "
        "--service-cluster-ip-range=198.19.0.0/24 --token-auth-file=tokens "
        "--service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key "
        "--service-account-issuer=tester")
    command = (f"{tools}/kubectl --server=https://127.0.0.1:6443 --token={TOKEN} "
               "--certificate-authority=certificates/apiserver.crt")
    ask = f"{command} get namespace default || true"
    await_server(server, lambda: "Active" in host.script(ask), log)

    def run(arguments, status=0):
        return host.run(f"{command} --warnings-as-errors {arguments}", status)

    run("create serviceaccount default")
    run("label namespace default pod-security.kubernetes.io/enforce=restricted "
        "pod-security.kubernetes.io/warn=restricted")
    return run


def test_an_api_server_admits_the_kubernetes_example_as_restricted(shell, kubectl):
    def create_pod(name, specification, status=0):
        (shell.directory / "pod.json").write_text(json.dumps(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": specification}))
        return kubectl("create -f pod.json", status)

    kubectl(f"apply --validate=strict -f {ROOT}/config/kubernetes.yaml")
    # Only pods are refused, and there is no controller here to make them.
    server, client = (json.loads(kubectl(f"get job pingpong-{role} -o json"))["spec"]["template"]
                      for role in ("server", "client"))
    create_pod("server", server["spec"])
    create_pod("client", client["spec"])
    service = json.loads(kubectl("get service pingpong-server -o json"))
    assert service["spec"]["selector"].items() <= server["metadata"]["labels"].items()
    del client["spec"]["securityContext"]
    assert "violates PodSecurity" in create_pod("lax", client["spec"], status=1)


def test_actionlint_accepts_the_ci_job(shell):
    shell.run(from_conda("actionlint", "actionlint") / "actionlint",
              ROOT / "config/github-actions.yaml")
