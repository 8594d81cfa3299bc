"""Random but valid policies for the `sriov` host."""

from hypothesis import strategies as st

from tests.support.manifests import policy


@st.composite
def one_policy(draw, name):
    count = draw(st.sampled_from([2, 4, 6]))
    first = draw(st.integers(0, count - 1))
    suffix = draw(st.sampled_from(["", f"#{first}-{draw(st.integers(first, count - 1))}"]))
    pfs = draw(st.lists(st.sampled_from([f"ens1f0{suffix}", "ens1f1"]), min_size=1, unique=True))
    extras = st.fixed_dictionaries(
        {"priority": st.sampled_from([10, 50]), "deviceType": st.sampled_from(["netdevice", "vfio-pci"])},
        optional={"mtu": st.sampled_from([1400, 4000, 9000]), "resourceName": st.just("common")},
    )
    spec = draw(extras)
    return policy(name, pfs, count, isRdma=spec["deviceType"] == "netdevice" and draw(st.booleans()), **spec)


policy_sets = st.lists(st.sampled_from("abcde"), unique=True).flatmap(lambda names: st.tuples(*map(one_policy, names)))
