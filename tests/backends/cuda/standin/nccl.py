"""NCCL, in stream order, over the MPI that started the ranks."""

import ctypes

import numpy as np

from tests.backends.cuda.standin.machine import machine, mirrors

available = True
NCCL_SUM, NCCL_FLOAT32, NCCL_FLOAT64 = 0, 7, 8


@mirrors("cuda.nccl")
def get_unique_id():
    return bytes(range(128))


@mirrors("cuda.nccl")
class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self._peers = MPI.COMM_WORLD.Dup()
        assert (ndev, commId, rank) == (self._peers.size, bytes(range(128)), self._peers.rank)
        assert len(set(self._peers.allgather(machine.device))) == ndev, "a GPU has two ranks"

    def abort(self):
        machine.counts["aborts"] += 1

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM
        kind = {NCCL_FLOAT32: ctypes.c_float, NCCL_FLOAT64: ctypes.c_double}[datatype]
        given, total = (
            np.ctypeslib.as_array((kind * count).from_address(a)) for a in (sendbuf, recvbuf)
        )
        (owner,) = [candidate for candidate in machine.streams if candidate.ptr == stream]
        owner._add(lambda: self._peers.Allreduce(given.copy(), total))
