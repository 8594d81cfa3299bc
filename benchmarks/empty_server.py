"""A device plugin that does nothing, as the floor for Allocate: SOCKET."""

import asyncio
import sys

import grpc

from agent.kubelet.stubs import deviceplugin_pb2 as pb
from agent.kubelet.stubs import deviceplugin_pb2_grpc as rpc


class Empty(rpc.DevicePluginServicer):
    async def Allocate(self, request, context):
        return pb.AllocateResponse()


async def serve(socket):
    server = grpc.aio.server()
    rpc.add_DevicePluginServicer_to_server(Empty(), server)
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
