"""Calls all of torch.distributed's interface as rank 0 of 4, and asserts what comes back."""

import inspect
import os
import re
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed import distributed_c10d as c10d

SECOND = timedelta(seconds=1)
# These stop for a person, change the world's members, or need a backend for fault tolerance.
LEFT_OUT = {
    "exception",  # torch cannot give its result to Python.
    *("breakpoint", "shrink_group", "merge_remote_group", "new_window", "supports_window"),
    "supports_reconfigure",
    *("reconfigure", "get_reconfigure_handle", "register_abort_hook", "unregister_abort_hook"),
}


def unused_names():
    """Of the public functions and methods, those that this file does not mention."""
    functions = [name for name, each in vars(dist).items() if "function" in type(each).__name__]
    names = {*functions, *dir(dist.ProcessGroup), *dir(dist.Work)} - LEFT_OUT
    used = set(re.findall(r"\w+", inspect.getsource(sys.modules[__name__])))
    return sorted(name for name in names - used if name[0].islower())


def spellings(owner, names):
    """Later releases have more names for one call."""
    return [getattr(owner, name) for name in names.split() if hasattr(owner, name)]


class Calls:
    """The collectives of one group, on one device."""

    def __init__(self, group, device):
        self.group, self.device, self.size = group, device, group.size()
        self.is_nccl = device == "cuda" and "nccl" in dist.get_backend_config(group)
        self.own = [1, 2]
        self.sum = [self.size, 2 * self.size] if self.is_nccl else self.own
        self.all = self.own * self.size

    def x(self, copies=1):
        return torch.tensor(self.own * copies, device=self.device)

    def blank(self, copies=1):
        return torch.full((2 * copies,), -1, device=self.device)

    def each(self, make):
        return [make() for _ in range(self.size)]

    def gives(self, expected, call, result, *more, **keywords):
        """`result` is the call's first argument."""
        work = call(result, *more, **keywords)
        if isinstance(work, dist.Work):
            assert work.wait()
        assert flat(result) == expected, (call, flat(result), expected)

    def functions(self, **options):
        x, blank, each, size = self.x, self.blank, self.each, self.size

        def gives(*arguments, **keywords):
            self.gives(*arguments, **keywords, **options, group=self.group)

        gives(self.sum, dist.all_reduce, x())
        gives(self.own, dist.all_reduce, x(), dist.ReduceOp.MAX)
        gives(self.sum * 2, dist.all_reduce_coalesced, [x(), x()])
        gives(self.sum, dist.reduce, x(), 0)
        gives(self.all, dist.all_gather, each(blank), x())
        for call in spellings(dist, "all_gather_into_tensor all_gather_single"):
            gives(self.all, call, blank(size), x())
        for call in spellings(dist, "reduce_scatter_tensor reduce_scatter_single"):
            gives(self.sum, call, blank(), x(size))
        gives(self.sum, dist.reduce_scatter, blank(), each(x))
        gives(self.all, dist.all_to_all, each(blank), each(x))
        gives(self.all, dist.all_to_all_single, blank(size), x(size))
        gives(
            self.all * 2, dist.all_to_all_single, blank(2 * size), x(size), [4] * size, [2] * size
        )
        for root in 0, 1:
            gives(self.own, dist.broadcast, x(), group_src=root)
        gives(self.all, lambda into, **named: dist.gather(x(), into, **named), each(blank))
        gives(self.own, dist.gather, x(), group_dst=1)
        for call in spellings(dist, "gather_into_tensor gather_single"):
            gives(self.all, lambda into, call=call, **named: call(x(), into, **named), blank(size))
        gives(self.own, dist.scatter, blank(), each(x))
        if self.device == "cpu":
            gives([0, 0], dist.scatter, blank(), group_src=1)
            gives(self.all, dist.all_gather_coalesced, each(lambda: [blank()]), [x()])
        work = dist.barrier(self.group, **options)
        assert work.wait() if options else work is None

    def methods(self):
        x, blank, each, size = self.x, self.blank, self.each, self.size
        group, gives = self.group, self.gives
        gives(self.sum, group.allreduce, [x()])
        gives(self.sum, group.allreduce_coalesced, [x()])
        gives(self.sum, group.reduce, [x()])
        gives(self.own, group.broadcast, [x()])
        gives(self.all, group.allgather, [each(blank)], [x()])
        gives(self.all, group.gather, [each(blank)], [x()])
        gives(self.own, group.scatter, [blank()], [each(x)])
        gives(self.sum, group.reduce_scatter, [blank()], [each(x)])
        gives(self.all, group.alltoall, each(blank), each(x))
        for call in spellings(
            group, "_allgather_base all_gather_single gather_into_tensor gather_single"
        ):
            gives(self.all, call, blank(size), x())
        for call in spellings(group, "_reduce_scatter_base reduce_scatter_single"):
            gives(self.sum, call, blank(), x(size))
        for call in spellings(group, "allgather_into_tensor_coalesced all_gather_single_coalesced"):
            gives(self.all, call, [blank(size)], [x()])
        for call in spellings(
            group, "reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced"
        ):
            gives(self.sum, call, [blank()], [x(size)], c10d.ReduceScatterOptions())
        for call in spellings(group, "alltoall_base all_to_all_single"):
            gives(self.all, call, blank(size), x(size), [], [])
        gives(self.own, group.send, [x()], 1, 0)
        gives(self.own, group.recv, [blank()], 1, 0)
        if self.device == "cpu":
            gives(self.own, group.recv_anysource, [blank()], 0)
            gives(self.all, group.allgather_coalesced, each(lambda: [blank()]), [x()])
            assert group.monitored_barrier(SECOND, wait_all_ranks=True) is None
            assert dist.monitored_barrier(group, SECOND) is None
        assert group.barrier().wait()
        assert dist.ProcessGroup.unbox(group.boxed()).group_name == group.group_name

    def pairs(self):
        group, peer = self.group, dist.get_global_rank(self.group, 1)
        dist.send(self.x(), peer, group)
        assert dist.recv(got := self.blank(), peer, group) == peer and flat(got) == self.own
        self.gives(self.own, dist.isend, self.x(), peer, group)
        self.gives(self.own, dist.irecv, self.blank(), peer, group)
        batch = (dist.isend, self.x(3)), (dist.irecv, got := self.blank(3))
        works = dist.batch_isend_irecv([dist.P2POp(*each, peer, group) for each in batch])
        assert all(each.wait() for each in works) and flat(got) == self.own * 3
        if self.device == "cpu":
            assert dist.recv(got := self.blank(5), group=group) == peer and flat(got) == [0] * 10
            assert dist.irecv(got, group=group).source_rank() == 1

    def objects(self):
        group, peer, thing = self.group, dist.get_global_rank(self.group, 1), {"a": [1]}
        dist.all_gather_object(got := [None] * self.size, thing, group)
        assert got == [thing] * self.size
        dist.gather_object(thing, got := [None] * self.size, group=group)
        assert got == [thing] * self.size
        assert dist.gather_object(thing, dst=peer, group=group) is None
        for source in 0, peer:
            dist.broadcast_object_list(got := [thing, None], source, group)
            assert got == [thing, None]
        dist.scatter_object_list(got := [None], [thing, *range(1, self.size)], 0, group)
        assert got == [thing]
        dist.scatter_object_list(got := ["own"], None, peer, group)
        assert got == ["own"]
        assert dist.recv_object_list(got := ["own"] * 3, peer, group) == peer and got == ["own"] * 3
        for batched in False, True:
            dist.send_object_list([thing, batched], peer, group, use_batch=batched)
            assert dist.recv_object_list(got := [None] * 2, peer, group, use_batch=batched) == peer
            assert got == [thing, batched]

    def coalesced(self):
        for device in None, torch.device(self.device):
            with dist._coalescing_manager(self.group, device, async_ops=True) as manager:
                for each in (got := [self.blank(self.size), self.blank(self.size)]):
                    dist.all_gather_into_tensor(each, self.x(), self.group)
            manager.wait()
            assert flat(got) == self.all * 2

    def functional(self):
        x, group = self.x, self.group
        assert flat(functional.all_reduce(x(), "sum", group)) == self.sum
        assert flat(functional.all_gather_tensor(x(), 0, group)) == self.all
        assert flat(functional.reduce_scatter_tensor(x(self.size), "sum", 0, group)) == self.sum
        assert flat(functional.all_to_all_single(x(self.size), None, None, group)) == self.all

    def work(self):
        work = dist.all_reduce(self.x(), group=self.group, async_op=True)
        assert work.wait(SECOND) and work.wait(timeout=SECOND) and work.is_completed()
        assert flat(work.get_future().wait()) == flat(work.result()) == self.sum
        assert work.get_future().then(lambda done: flat(done.value())).wait() == self.sum
        assert work.synchronize() is None and dist.Work.unbox(work.boxed()).wait()
        if self.is_nccl:
            assert work.block_current_stream() is None and work.get_future_result() is not None
        else:
            assert work.is_success()

    def run(self):
        self.functions(async_op=True)
        for part in ["functions", "methods", "pairs", "objects", "coalesced", "functional", "work"]:
            getattr(self, part)()


def flat(value):
    return [n for each in value for n in flat(each)] if isinstance(value, list) else value.tolist()


def queries(backend):
    world = dist.group.WORLD
    assert dist.is_available() and dist.is_initialized() and dist.is_torchelastic_launched()
    assert (dist.get_rank(), dist.get_node_local_rank(), dist.get_world_size()) == (0, 0, 4)
    assert (world.rank(), world.size(), world.group_desc) == (0, 4, "default_pg")
    assert dist.get_backend() == backend and world.name() and dist.get_pg_count() >= 1
    assert dist.get_default_backend_for_device("cpu") == "gloo"
    assert dist.is_gloo_available() and dist.is_backend_available("gloo")
    assert not (dist.is_mpi_available() or dist.is_ucc_available() or dist.is_xccl_available())
    assert dist.is_nccl_available() == bool(torch.version.cuda)
    assert dist.supports_complex(dist.ReduceOp.SUM)
    assert not getattr(world, "use_pg_for_symm_mem_rendezvous", False)
    if hasattr(world, "register_pre_hook"):
        assert dist.get_backend_impl().name() == backend
        heard = []
        world.register_pre_hook(1, heard.append), world.register_post_hook(2, heard.append)
        dist.barrier()
        world.unregister_pre_hook(1), world.unregister_post_hook(2)
        assert len(heard) == 2
    for record in spellings(dist, "record_comm"):
        with record("label"):
            assert dist.barrier(async_op=True).wait()


def subgroups(device):
    ranks = dist.get_process_group_ranks
    for backend in "gloo", "nccl", "cpu:gloo,cuda:nccl":
        pair = dist.new_group([0, 2], SECOND, backend, use_local_synchronization=True)
        assert ranks(pair) == [0, 2] and dist.get_group_rank(pair, 2) == 1
        assert dist.get_backend(pair) == (
            backend if device == "cuda" or backend == "gloo" else "fake"
        )
        for each in {"gloo": {"cpu", device}, "nccl": {device}}.get(backend, {"cpu"}):
            Calls(pair, each).run()
        others = dist.new_group([1, 3], backend=backend)
        assert others == dist.GroupMember.NON_GROUP_MEMBER
        assert dist.broadcast_object_list([None], group=others, group_src=0) is None
    if device == "cuda":
        options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
        assert dist.new_group(backend="cpu:gloo,cuda:nccl", pg_options=options).size() == 4
    assert ranks(dist.new_subgroups(2)[0]) == [0, 1]
    assert ranks(dist.new_subgroups_by_enumeration([[1, 2], [0, 3]])[0]) == [0, 3]
    last = dist.new_group([0, 1])
    last.set_timeout(SECOND) if device == "cuda" else None
    last.abort(), last.shutdown()
    dist.destroy_process_group(pair)
    assert pair not in c10d._world.pg_map


def splits(device):
    assert dist.split_group(split_ranks=[[1, 2]]) in (None, dist.GroupMember.NON_GROUP_MEMBER)
    half = dist.split_group(split_ranks=[[1, 3], [0, 2]])
    assert dist.get_process_group_ranks(half) == [0, 2]
    Calls(half, device).functions()
    mesh = dist.init_device_mesh(device, (2, 2), mesh_dim_names=("rows", "columns"))
    assert dist.get_process_group_ranks(mesh.get_group("rows")) == [0, 2]
    assert list(mesh.get_coordinate()) == [0, 0] and mesh._flatten().size() == 4
    Calls(mesh["columns"].get_group(), device).functions()


def stores():
    store = dist.group.WORLD.get_group_store()
    store.set("key", "value")
    assert store.get("key") == b"value" and store.add("count", 2) == 2
    server = dist.TCPStore("127.0.0.1", 29501, 4, True, SECOND)
    server.set("key", "served")
    assert dist.TCPStore(host_name="127.0.0.1", port=server.port).get("key") == b"served"
    dist.register_rendezvous_handler(f"own{id(server)}", lambda url, **_: iter([(server, 0, 4)]))
    assert next(dist.rendezvous(f"own{id(server)}://"))[0] is server
    assert next(dist.rendezvous("env://", timeout=SECOND))[1:] == (0, 4)


def rejoin(*arguments, **keywords):
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group(*arguments, **keywords)
    assert dist.get_world_size() == 4


def run(device):
    assert unused_names() == []
    queries("nccl" if device == "cuda" else "fake")
    Calls(dist.group.WORLD, device).run()
    subgroups(device)
    stores()
    bound = torch.device("cuda:0")
    for backend in "nccl", "cpu:gloo,cuda:nccl", None:
        rejoin(backend, device_id=bound)
        assert dist.group.WORLD.bound_device_id == (bound if device == "cuda" else None)
        splits(device)
    # Each of these settings makes torch wait for the other ranks as it joins.
    os.environ["TORCH_DIST_INIT_BARRIER"] = "1"
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    rejoin("gloo", "tcp://127.0.0.1:29502", SECOND, 4, 0)
    del os.environ["TORCH_DIST_INIT_BARRIER"]
    dist.set_debug_level_from_env()
    assert dist.get_debug_level() == dist.DebugLevel.OFF
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, device=device))
    model(torch.ones(1, device=device)).backward()
    assert model.module.bias.grad.tolist() == [1 / 4]
    rejoin()
    Calls(dist.group.WORLD, device).functions()
