"""Does to a simulated host what the world does to a real one."""

from pathlib import Path

import click

from agent.cli import options
from agent.core.errors import InputError

_ACTIONS = {
    "link-down": ("NAME", "Pull an interface's cable."),
    "link-up": ("NAME", "Plug it back in."),
    "unplug": ("ADDRESS", "Hot-remove a card."),
    "plug": ("ADDRESS", "Put it back."),
    "xid": ("ADDRESS XID[:GI]", "Raise an XID on a GPU, or on one of its MIG instances."),
    "hang": ("ADDRESS", "Make a GPU stop answering."),
    "crash": ("ADDRESS", "Make an FPGA read as all ones."),
    "reset": ("ADDRESS", "Reset a card, which ends its faults."),
    "fabric": ("up|down", "Start or stop Fabric Manager."),
    "driver": ("VERSION|none", "Load another NVIDIA driver, or unload it."),
    "write": ("PATH VALUE", "Write to a sysfs file."),
    "fault": ("ACTION TEXT", "On writes that hold TEXT: hang, kill, or an errno like EIO."),
    "heal": ("", "End the fault."),
    "reboot": ("", "Lose all that a reboot loses. Stop the agent first."),
    "writes": ("", "List every write so far."),
    "root": ("", "Print the directory that holds its sys/."),
}


@click.command(epilog="\b\nActions:\n" + "\n".join(f"  {f'{n} {a}':24}{text}" for n, (a, text) in _ACTIONS.items()))
@options.host
@click.argument("action", type=click.Choice(list(_ACTIONS)), metavar="ACTION")
@click.argument("arguments", nargs=-1)
def simulator(simulate: str | None, state_dir: Path | None, action: str, arguments: tuple[str, ...]) -> None:
    """Tamper with a simulated host, even while an agent runs on it."""
    from agent.core.pci import pci_address
    from agent.sim.faults import ACTIONS, Fault, set_fault

    if simulate is None or len(arguments) != len(_ACTIONS[action][0].split()):
        raise click.UsageError(f"write: rootport simulator --simulate NAME {action} {_ACTIONS[action][0]}")
    machine, _ = options.open_simulated(simulate, state_dir)
    try:
        match action:
            case "link-down" | "link-up":
                machine.set_carrier(arguments[0], present=action == "link-up")
            case "unplug" | "plug":
                (machine.plug if action == "plug" else machine.unplug)(pci_address(arguments[0], "ADDRESS"))
            case "write":
                machine.write(*arguments)
            case "fault" if arguments[0] not in ACTIONS:
                raise InputError(f"{arguments[0]!r} is not a fault", remedy="use hang, kill, or an errno like EIO")
            case "fault" | "heal":
                set_fault(machine, Fault(action=arguments[0], matching=arguments[1]) if arguments else None)
            case "reboot":
                machine.reboot()
            case "writes" | "root":
                click.echo("\n".join(machine.writes()) if action == "writes" else machine.locate(""))
            case _:
                machine.tamper(action, *arguments)
    except OSError as error:
        remedy = "`rootport discover` lists its names and addresses"
        raise InputError(f"{error.strerror}", remedy=remedy, source=f"{action} {' '.join(arguments)}") from error
