"""Arguments and printing. Commands import what they need when they run, so that --help is quick."""

import click

from agent.cli import bitstream, cluster, daemons, demo, host, simulator
from agent.core.errors import InputError, RootportError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except RootportError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except PermissionError as error:
            click.echo(f"error: {error.filename}: {error.strerror}; run as root", err=True)
            ctx.exit(1)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rootport")
def main() -> None:
    """Configure a node's SR-IOV NICs, GPUs and FPGAs, and serve them to Kubernetes. New here? Run `rootport demo`."""


for command in (
    *(
        demo.demo,
        host.discover,
        host.plan,
        host.apply,
        host.restore,
        host.snapshot,
        host.journal,
        bitstream.bitstream,
        simulator.simulator,
    ),
    *(daemons.agent, daemons.controller),
    *(cluster.status, cluster.explain, cluster.crds, cluster.migrate, cluster.uninstall),
):
    main.add_command(command)
