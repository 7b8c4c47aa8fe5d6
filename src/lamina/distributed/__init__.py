"""Processes that work together, over MPI: `mpiexec -n 4 python train.py`."""

from lamina.distributed.collectives import ReduceOp, all_gather, all_gather_into_tensor, all_reduce, all_to_all, all_to_all_single, barrier, broadcast, gather, reduce, reduce_scatter, reduce_scatter_tensor, scatter
from lamina.distributed.groups import Backend, ProcessGroup, Work, destroy_process_group, get_backend, get_global_rank, get_group_rank, get_process_group_ranks, get_rank, get_world_size, group, init_process_group, is_available, is_initialized, is_nccl_available, new_group
from lamina.distributed.job import DistError
from lamina.distributed.messages import irecv, isend, recv, send
from lamina.distributed.objects import all_gather_object, broadcast_object_list, gather_object, scatter_object_list

is_mpi_available = is_gloo_available = is_available

__all__ = ['Backend', 'DistError', 'ProcessGroup', 'ReduceOp', 'Work', 'all_gather', 'all_gather_into_tensor', 'all_gather_object', 'all_reduce', 'all_to_all', 'all_to_all_single', 'barrier', 'broadcast', 'broadcast_object_list', 'destroy_process_group', 'gather', 'gather_object', 'get_backend', 'get_global_rank', 'get_group_rank', 'get_process_group_ranks', 'get_rank', 'get_world_size', 'group', 'init_process_group', 'irecv', 'is_available', 'is_gloo_available', 'is_initialized', 'is_mpi_available', 'is_nccl_available', 'isend', 'new_group', 'recv', 'reduce', 'reduce_scatter', 'reduce_scatter_tensor', 'scatter', 'scatter_object_list', 'send']
