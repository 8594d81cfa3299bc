"""Bitstreams, mappings, and the ioctls against the kernel's header."""

import copy
import gzip
import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agent.controller.admission.server import json_patch
from agent.core.errors import InputError
from agent.fpga import api, bitstream, ioctls
from agent.fpga.control.mutation import mutate
from tests.support.fpga import AF, INTERFACE, LOADED, OPENCL, OTHER, REGION, aocx, elf, function, gbs, region
from tests.support.programs import run

HASH = "ab" * 20


def test_upstreams_files_load(cases):
    for path in (cases / "fpga").glob("*.gbs"):
        assert json.loads(run("bitstream", "info", path, "-o", "json").stdout)["afuId"] == path.stem
    objects = list(yaml.safe_load_all((cases / "fpga/mappings-collection.yaml").read_text()))
    aliases = msgspec.convert(objects, list[api.Alias])
    targets = set()
    for each in objects:
        (api.REGION if each["kind"] == "FpgaRegion" else api.FUNCTION).read(each["spec"])
        targets.update(admitted({each["metadata"]["name"]: 1}, aliases=aliases)["resources"]["limits"])
    assert {AF, REGION, "fpga.intel.com/af-ce4.f7d.zkiWk5jwXzOUbVYHCL4QivffQFy9es9yIvFEsLk6zRg"} <= targets


@pytest.mark.parametrize("shape", [{}, {"bits": 32}, {"order": ">"}])
def test_an_aocx_goes_by_its_hash(shape):
    found = bitstream.parse(aocx(HASH, **shape))
    assert (found.id, found.afu_id, found.interface_id, bytes(found.payload)) == (
        HASH,
        OPENCL,
        INTERFACE,
        HASH.encode(),
    )


@given(st.sampled_from([gbs(OTHER), aocx(HASH), aocx(HASH, bits=32)]), st.data())
def test_damage_gives_a_result_or_a_clear_error(whole, data):
    for _ in range(20):
        damaged = bytearray(whole)
        for place, value in data.draw(
            st.lists(st.tuples(st.integers(0, len(whole) - 1), st.integers(0, 255)), max_size=4)
        ):
            damaged[place] = value
        with suppress(InputError):
            found = bitstream.parse(bytes(damaged[: data.draw(st.none() | st.integers(0, len(whole)))]))
            assert api.is_id(found.id) and api.is_id(found.interface_id) and found.payload


@given(
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(
                st.sampled_from(["afu-image", "accelerator-clusters", "interface-uuid", "accelerator-type-uuid"]), inner
            )
        ),
    )
)
def test_any_other_metadata_is_a_clear_error(metadata):
    text = json.dumps(metadata).encode()
    with pytest.raises(InputError):
        bitstream.parse(gbs(OTHER)[:16] + len(text).to_bytes(4, "little") + text + b"payload")


def test_a_bomb_is_stopped_at_the_limit(monkeypatch):
    monkeypatch.setattr(bitstream, "MAX_BYTES", 1 << 20)
    with pytest.raises(InputError, match="larger than 1 MiB"):
        bitstream.parse(elf({".acl.fpga.bin": elf({".acl.gbs.gz": gzip.compress(gbs(OTHER, payload=bytes(2 << 20)))})}))


def test_install_and_list(host, tmp_path):
    file = tmp_path / "my design.bin"
    for data, words in (
        (gbs(OTHER)[:60], "cut short"),
        (b"", "cut short"),
        (b"PK\3\4", "neither"),
        (aocx(HASH)[:200], "cut short"),
    ):
        file.write_bytes(data)
        assert words in run("bitstream", "install", file, *host.arguments, status=2).stderr
    os.truncate(file, 600 << 20)
    assert "512 MiB" in run("bitstream", "info", file, status=2).stderr
    assert "no .acl.fpga.bin" in run("bitstream", "info", shutil.which("true"), status=2).stderr
    for data, more, status in (
        (gbs(OTHER), [], 0),
        (gbs(OTHER), [], 0),
        (gbs(OTHER, payload=b"2"), [], 2),
        (gbs(OTHER, payload=b"2"), ["--force"], 0),
    ):
        file.write_bytes(data)
        run("bitstream", "install", file, *host.arguments, *more, status=status)
    store = Path(host.machine.locate(f"/srv/intel.com/fpga/{INTERFACE}"))
    assert (store / f"{OTHER}.gbs").read_bytes() == data
    (store / f"{LOADED}.gbs").write_bytes(gbs(LOADED, interface="1" * 32))
    listed = run("bitstream", "list", *host.arguments)
    assert OTHER in listed.stdout and LOADED not in listed.stdout and "not what its path says" in listed.stderr


HEADER_PROBE = r"""
#include <linux/fpga-dfl.h>
#include <linux/ioctl.h>
#include <stdio.h>
static void show(unsigned long request, void *argument, size_t size) {
    printf("%lu ", request);
    for (size_t i = 0; i < size; i++) printf("%02x", ((unsigned char *)argument)[i]);
    puts("");
}
int main(int count, char **words) {
    struct dfl_fpga_fme_port_pr pr = {.argsz = sizeof pr, .port_id = 3, .buffer_size = 5};
    int port = 2;
    sscanf(words[1], "%llu", &pr.buffer_address);
    show(DFL_FPGA_FME_PORT_PR, &pr, sizeof pr);
    show(DFL_FPGA_FME_PORT_RELEASE, &port, sizeof port);
    show(DFL_FPGA_FME_PORT_ASSIGN, &port, sizeof port);
}
"""


def test_the_ioctls_are_byte_for_byte_the_kernels(compile_c, host):
    sent = []
    host.machine.ioctl = lambda path, request, argument: sent.append(f"{request} {argument.hex()}")
    ioctls.program(host.machine, "dfl-fme.7", 3, memoryview(b"12345"))
    for release in (True, False):
        ioctls.move_port(host.machine, "dfl-fme.7", 2, release=release)
    address = int.from_bytes(bytes.fromhex(sent[0][-16:]), "little")
    assert address and sent == subprocess.check_output([compile_c(HEADER_PROBE), str(address)], text=True).splitlines()


OBJECTS = [
    function("nlb3"),
    function("nlb0", LOADED),
    function("fixed", LOADED, "af"),
    region("dev"),
    function("odd", mode="afx"),
]
ALIASES = msgspec.convert([*OBJECTS, function("twice"), region("twice")], list[api.Alias])


def admitted(wanted, env=(), aliases=ALIASES, requests=None):
    limits = {
        (name if "/" in name or name == "cpu" else f"fpga.intel.com/{name}"): str(count)
        for name, count in wanted.items()
    }
    container = {
        "name": "c",
        "env": list(env),
        "resources": {"limits": limits, "requests": dict(limits) if requests is None else requests},
    }
    pod = {"spec": {"initContainers": [container], "containers": [copy.deepcopy(container)]}}
    mutate(pod, aliases, "default")
    once = copy.deepcopy(pod)
    mutate(pod, aliases, "default")
    assert list(json_patch(once, pod)) == [] and pod["spec"]["initContainers"] == pod["spec"]["containers"]
    return container


def pair(number, afu):
    return [{"name": f"FPGA_REGION_{number}", "value": INTERFACE}, {"name": f"FPGA_AFU_{number}", "value": afu}]


def test_aliases_are_summed_and_other_variables_stay_as_they_are():
    own = [
        {"name": "Z", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "FPGA_REGION_NAME", "value": '"$(Z)"'},
    ]
    container = admitted({"nlb3": 2, "nlb0": 1, "cpu": 1}, [own[0], *pair(9, "0" * 32), own[1]])
    assert container["resources"] == {key: {"cpu": "1", REGION: "3"} for key in ("limits", "requests")}
    assert container["env"] == [*own, *pair(1, LOADED), *pair(2, OTHER), *pair(3, OTHER)]
    assert admitted({REGION: 1, "nlb3": 1}, pair(1, LOADED))["env"] == [*pair(1, LOADED), *pair(2, OTHER)]
    assert admitted({"fixed": 1, AF: 1})["resources"]["limits"] == {AF: "2"}
    assert admitted({"dev": 1}) == admitted({REGION: 1})


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"wanted": {"nlb3": 1}, "requests": {}}, "must be equal"),
        ({"wanted": {"nlb3": "500m"}}, "integral"),
        ({"wanted": {"nlb3": 10**9}}, "up to 64"),
        ({"wanted": {AF: 1, "absent": 1}}, "no such resource"),
        ({"wanted": {AF: 1}, "aliases": []}, "no such resource"),
        ({"wanted": {"nlb3": 1, "dev": 1}}, "different modes"),
        ({"wanted": {"nlb3": 1, AF: 1}}, "different modes"),
        ({"wanted": {"dev": 1}, "env": pair(1, OPENCL)}, "does not map function"),
        ({"wanted": {"odd": 1}}, "unknown mode"),
        ({"wanted": {"twice": 1}}, "both have that name"),
        ({"wanted": {REGION: 1}, "env": pair(1, OPENCL)}, "does not map function"),
        ({"wanted": {REGION: 1}, "env": pair(1, "../../etc/x")}, "must both be ids"),
    ],
)
def test_refusals(arguments, words):
    with pytest.raises(InputError, match=words):
        admitted(**arguments)
