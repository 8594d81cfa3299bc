"""A multi-function display device, on a real kernel."""

import json

from tests.lab.qemu import GPU, GPU_AUDIO
from tests.support.manifests import gpus, write

# Linux's own verdict on a group: VFIO_GROUP_GET_STATUS, whose lowest flag says that a VM could use it.
VIABLE = "import fcntl, struct, sys; print(fcntl.ioctl(open(sys.argv[1]), 0x3B67, struct.pack('II', 8, 0))[4] & 1)"


def test_a_whole_group_goes_to_vfio_and_back(guest, control_plane):
    def link(address, name):
        return guest.run(f"readlink /sys/bus/pci/devices/{address}/{name} || true").stdout.strip().rpartition("/")[2]

    def apply(*objects):
        path = write(control_plane.dir / f"gpu-{len(objects)}.json", *objects)
        guest.run(["rootport", "apply", "-f", path, "--state-dir", "/tmp/gpu"])
        return [link(address, "driver") for address in (GPU, GPU_AUDIO)]

    guest.run(["modprobe", "snd_hda_intel"])
    before, group = [link(address, "driver") for address in (GPU, GPU_AUDIO)], link(GPU, "iommu_group")
    assert before[1] == "snd_hda_intel" and link(GPU_AUDIO, "iommu_group") == group
    assert apply(gpus("vms", mode="vm-passthrough", gpuSelector={"pciAddresses": [GPU]})) == ["vfio-pci"] * 2
    assert json.loads(guest.run(["python", "-c", VIABLE, f"/dev/vfio/{group}"]).stdout) == 1
    assert apply()[1] == "snd_hda_intel" and link(GPU, "driver") != "vfio-pci"
    assert guest.run(f"cat /sys/bus/pci/devices/{GPU}/driver_override").stdout == "(null)\n"
