"""Stands for sriov-network-device-plugin, with one device: RESOURCE ID NODE DEVICE-INFO-FILE."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from agent.kubelet.stubs import deviceplugin_pb2 as pb
from agent.kubelet.stubs import deviceplugin_pb2_grpc as rpc

PLUGINS = "/var/lib/kubelet/device-plugins"


def main(resource, device, node, info):
    stopping, socket = threading.Event(), f"{resource.replace('/', '_')}.sock"
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())

    class Plugin(rpc.DevicePluginServicer):
        def GetDevicePluginOptions(self, request, context):
            return pb.DevicePluginOptions()

        def ListAndWatch(self, request, context):
            yield pb.ListAndWatchResponse(devices=[pb.Device(ID=device, health="Healthy")])
            stopping.wait()

        def Allocate(self, request, context):
            response = pb.AllocateResponse()
            response.container_responses.add().devices.add(container_path=node, host_path=node, permissions="rw")
            return response

    server = grpc.server(ThreadPoolExecutor(4))
    rpc.add_DevicePluginServicer_to_server(Plugin(), server)
    server.add_insecure_port(f"unix:{PLUGINS}/{socket}")
    server.start()
    with grpc.insecure_channel(f"unix:{PLUGINS}/kubelet.sock") as channel:
        rpc.RegistrationStub(channel).Register(
            pb.RegisterRequest(version="v1beta1", endpoint=socket, resource_name=resource)
        )
    stopping.wait()
    Path(info).unlink(missing_ok=True)  # As the real one does, whatever pods still run.
    server.stop(0).wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
