"""Whatever would start a process for each rank runs the first rank in this process.

Launchers are the real ones, and so read their own flags and files. The number of ranks decides
what the whole process is given. So once a launcher has shown it, the workload starts again.
"""

from __future__ import annotations

import importlib
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from torchgate.model import scripts
from torchgate.model.units import plural
from torchgate.model.workload import Workload
from torchgate.worker.entry.scripts.program import Program
from torchgate.worker.errors import UserError
from torchgate.worker.simulate import absent_ranks, xla_replica
from torchgate.worker.simulate.tpu import replica
from torchgate.worker.torch_api import names, patches
from torchgate.worker.torch_api.patching import calls_the_program

Original = Callable[..., Any]
# By launcher: the flags that need other machines or another kind of process.
_REFUSED = {
    "accelerate": ("--tpu_cluster", "--mpirun_hostfile", "--aws_access_key_id"),
    "deepspeed": ("--autotuning", "--force_multi", "--elastic_training"),
}
_FIRST_HOST = ("--node-rank", "--node_rank", "--machine-rank", "--machine_rank")


class Launching:
    def __init__(self, workload: Workload, program: Program, cleanup: ExitStack) -> None:
        self.workload, self.program, self.process = workload, program, os.getpid()
        for spawn in patches.SPAWNS.values():
            spawn.wrap(cleanup, self._spawn)
        patches.XLA_SPAWN.wrap_on_import(cleanup, partial(_first_replica, workload, cleanup))
        patches.TORCHRUN.wrap_on_import(cleanup, self._torchrun)
        patches.ACCELERATE_ALONE.wrap_on_import(cleanup, self._accelerate_alone)
        patches.DEEPSPEED_FLAGS.wrap_on_import(cleanup, _on_the_first_host)
        patches.NEW_PROCESS.wrap(cleanup, self._new_process)

    @calls_the_program
    def run(self, line: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        words = scripts.words_of(line)
        _refuse_flags(words)
        # The launcher's view of the host's GPUs, and its address, are not the virtual ones.
        own = {"CUDA_VISIBLE_DEVICES", "MASTER_ADDR"}
        os.environ.update({name: text for name, text in (env or {}).items() if name not in own})
        self.program.run(words)

    def require(self, ranks: int, local: int) -> None:
        """Returns only if this process was started as the first of so many."""
        own = self.workload
        if own.chip and own.chip.tpu:  # The slice decides.
            return xla_replica.set_variables(own.chip.tpu.chips)
        if own.ranks != ranks or (own.chip and own.local_devices != local):
            raise UserError(
                f"it starts {plural(ranks, 'rank')}, {local} to a host, but ranks is {own.ranks}",
                "Leave out ranks, which the launch line sets.",
                kind="starts-ranks",
                subject=f"{ranks} {local}",
            )

    @calls_the_program
    def _torchrun(
        self, _: Original, config: Any, program: Any, arguments: Any, *__: Any, **___: Any
    ) -> Any:
        if config.min_nodes != config.max_nodes:
            nodes = f"--nnodes={config.min_nodes}:{config.max_nodes}"
            raise UserError(
                f"{nodes} cannot be honoured", "Give the one number of nodes to measure."
            )
        self.require(config.max_nodes * config.nproc_per_node, config.nproc_per_node)
        local = scripts.rank_variables(self.workload)["LOCAL_RANK"]
        given = [e.replace("${local_rank}", local) if isinstance(e, str) else e for e in arguments]
        if getattr(program, "__name__", "") == "run_script_path":
            self.run(given)
        elif callable(program):
            return {0: program(*given)}
        else:
            self.run([program, *given])
        return {}

    @calls_the_program
    def _accelerate_alone(self, _: Original, arguments: Any) -> None:
        """With no config file, Accelerate starts one process if it sees only one GPU."""
        own, count = self.workload, arguments.num_processes
        if count > 1 and own.device == "cuda" and not (own.ranks or arguments.cpu):
            self.require(count, count // arguments.num_machines)
        module = sys.modules[patches.ACCELERATE_ALONE.module]
        self.run(*module.prepare_simple_launcher_cmd_env(arguments))

    @calls_the_program
    def _new_process(
        self, start: Original, process: Any, args: Any, *rest: Any, **more: Any
    ) -> Any:
        """A launcher, or the first rank, runs here. Another rank ends at once."""
        words, env = _python_or_launcher(args), more.get("env") or {}
        rank = env.get("LOCAL_RANK") if "WORLD_SIZE" in env else None
        # A rank's own helpers inherit its variables, and only a launcher starts the first.
        is_first = rank == "0" and scripts.is_launcher(self.program.running)
        is_other = rank not in (None, "0")
        if not (words and os.getpid() == self.process):
            return start(process, args, *rest, **more)
        # An installed command may only choose a script, and leave the terminal to it.
        is_handed_on = self.program.is_command and not (rest or more.get("stdout") or is_other)
        if scripts.is_launcher(words) or is_handed_on:
            self.run(words, env)
        elif is_first or is_other:
            ranks = int(env["WORLD_SIZE"])
            local = env.get("LOCAL_WORLD_SIZE") or env.get("LOCAL_SIZE")
            self.require(ranks, int(local or min(ranks, self.workload.local_ranks or ranks)))
            if is_first and self.workload.rank:
                own = scripts.rank_variables(self.workload)
                flag = f"--local_rank={own['LOCAL_RANK']}"
                self.run([flag if each == "--local_rank=0" else each for each in words], env | own)
            elif is_first:
                self.run(words, env)
        else:
            return start(process, args, *rest, **more)
        return start(process, ["true"], *rest, **more | {"shell": False})

    @calls_the_program
    def _spawn(
        self,
        spawn: Original,
        fn: Original,
        args: Any = (),
        nprocs: int = 1,
        join: bool = True,
        *rest: Any,
        **more: Any,
    ) -> Any:
        """Processes that make no group only share some other work, and so run in turn."""
        if not (join or self.workload.ranks):
            return spawn(fn, args, nprocs, join, *rest, **more)

        def joining(original: Original, *arguments: Any, **keywords: Any) -> None:
            size = absent_ranks.given(original, arguments, keywords).get("world_size", -1)
            self.require(max(size, nprocs), nprocs)

        with ExitStack() as cleanup:
            for patch in () if self.workload.ranks else patches.JOINING_CALLS:
                if patch.exists():
                    patch.wrap(cleanup, joining)
            for rank in [self.workload.rank % nprocs] if self.workload.ranks else range(nprocs):
                fn(rank, *args)
        return None


def _python_or_launcher(args: Any) -> Sequence[str]:
    """Empty for any other command."""
    with suppress(ValueError, TypeError):
        typed = shlex.split(args) if isinstance(args, str) else list(map(os.fsdecode, args))
        words = scripts.words_of(typed)
        if scripts.PYTHON.fullmatch(typed[0]) or scripts.is_launcher(words):
            return words
    return ()


def _refuse_flags(words: Sequence[str]) -> None:
    own = words[: len(words) - len(scripts.launched(words))]
    for word, following in zip(own, words[1:], strict=False):
        flag, _, value = word.partition("=")
        if flag in _FIRST_HOST and (value or following) != "0":
            advice = "torchgate measures the first rank, so give it 0."
            raise UserError(f"{flag} {value or following} cannot be honoured", advice)
        if flag in _REFUSED.get(os.path.basename(words[0]), ()):
            raise UserError(f"{flag} cannot be honoured in one process", "Leave it out.")


def _on_the_first_host(parse: Original, *arguments: Any) -> Any:
    """With a hostfile, DeepSpeed would reach each host by ssh."""
    parsed = parse(*arguments)
    parsed.no_ssh, parsed.node_rank, parsed.master_addr = True, 0, "127.0.0.1"
    return parsed


def _first_replica(
    workload: Workload,
    cleanup: ExitStack,
    spawn: Callable[..., Any],
    fn: Any,
    nprocs: int | None = None,
    *rest: Any,
    **more: Any,
) -> Any:
    """torch_xla starts one replica for each device, unless `nprocs` is 1."""
    if nprocs is None and workload.chip:
        replica.join()
        return fn(workload.rank, *(rest[1] if rest[1:] else more.get("args", ())))
    if nprocs is None and not workload.ranks:
        runtime: Any = importlib.import_module("torch_xla.runtime")
        on_tpu = runtime.device_type() == "TPU"
        devices = names.XLA_TPU_DEVICES() if on_tpu else int(os.environ.get("CPU_NUM_DEVICES", 1))
        if devices > 1 and on_tpu:
            raise UserError(
                "it starts one process for each chip, of which only the first can be measured",
                "Set ranks=N to the number of replicas in the whole job.",
            )
        if devices > 1:
            xla_replica.join(devices, cleanup)
    return spawn(fn, nprocs or 1, *rest, **more)
