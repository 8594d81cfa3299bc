"""Things as sriov-network-operator and Multus leave them."""

import json

from tests.support.manifests import config, manifest

MARKS = {f"sriovnetwork.openshift.io/{name}-state": "Idle" for name in ("current", "desired")}
ATTACHMENT = "NetworkAttachmentDefinition"


def open_crd(group, kind, plural, version="v1"):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


ATTACHMENT_CRD = open_crd("k8s.cni.cncf.io", ATTACHMENT, "network-attachment-definitions")


def interface(address, name, count, **groups):
    """An entry of a node state's spec, which is also the PF's record. Each group is a range and a device type."""
    listed = [
        {"resourceName": n, "policyName": n, "vfRange": span, "deviceType": kind} for n, (span, kind) in groups.items()
    ]
    return {"pciAddress": address, "name": name, "numVfs": count, "vfGroups": listed}


def record(entry):
    return f"/etc/sriov-operator/pci/{entry['pciAddress']}", json.dumps(entry)


def leave_objects(cluster, node, entry, vendor="8086"):
    finalizers = ["operatorconfig.finalizers.sriovnetwork.openshift.io"]
    cluster.apply(config(enableInjector=True) | {"metadata": {"name": "default", "finalizers": finalizers}})
    owner = cluster.get("SriovOperatorConfig", "default")
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {
        "name": "default",
        "uid": owner["metadata"]["uid"],
    }
    spec = {"interfaces": [entry]}
    cluster.apply(manifest(cluster.state_kind, node, spec, annotations=MARKS, ownerReferences=[reference]))
    seen = {"pciAddress": entry["pciAddress"], "name": entry["name"], "vendor": vendor, "numVfs": entry["numVfs"]}
    status = {"status": {"interfaces": [seen], "syncStatus": "Succeeded"}}
    cluster.api.patch(cluster.state_kind, node, status, cluster.namespace, "status")


def remove_config(cluster):
    cluster.api.patch("SriovOperatorConfig", "default", {"metadata": {"finalizers": None}}, cluster.namespace)
    cluster.delete("default", "SriovOperatorConfig")
