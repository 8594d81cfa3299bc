"""Builders for the objects that tests apply."""

import json

API = "sriovnetwork.openshift.io/v1"
PF0, PF1 = "0000:3b:00.0", "0000:3b:00.1"


def manifest(kind, name, spec, **metadata):
    return {"apiVersion": API, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def policy(name, pf="ens1f0", vfs=4, **spec):
    """Its resource has the policy's name. `pf` is one entry of pfNames, or a list of them."""
    selector = {"pfNames": [pf] if isinstance(pf, str) else pf}
    base = {"resourceName": name, "nodeSelector": {}, "numVfs": vfs, "nicSelector": selector}
    return manifest("SriovNetworkNodePolicy", name, base | spec)


def vfio(name, pf="ens1f0", vfs=4, **spec):
    return policy(name, pf, vfs, deviceType="vfio-pci", **spec)


def config(paused=False, **spec):
    return manifest("SriovOperatorConfig", "default", spec, annotations={"rootport.dev/paused": str(paused).lower()})


def resource(name):
    return name if "/" in name else f"openshift.io/{name}"


def ours(kind, name, **spec):
    return {"apiVersion": "rootport.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def gpus(name, *indices, **spec):
    return ours("GPUNodePolicy", name, **({"gpuSelector": {"indices": indices}} if indices else {}), **spec)


def gpu_config(**spec):
    return ours("GPUClusterConfig", "default", **spec)


def write(path, *objects):
    """In one step, as an editor or a deployment tool would."""
    temporary = path.with_name(f".{path.name}")
    temporary.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    temporary.replace(path)
    return path
